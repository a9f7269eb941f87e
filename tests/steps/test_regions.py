import numpy as np
import pytest

import doppio
from doppio.primitives.regions import RoIAlign, RoIPool
from tests.bundles import floats
from tests.native import assert_matches_reference, run_native, run_reference

POOLINGS = [
    RoIAlign(3, 2, 0.5),
    RoIAlign(2, 7, 0.25, samples=2),
    RoIAlign(1, 1, 1.0, aligned=True),
    RoIPool(3, 2, 0.5),
    RoIPool(7, 1, 1.0),
]
# Inside, overhanging each side, outside, a point, and on halves.
REGIONS = np.float32(
    [
        [0, 1.2, 0.7, 9.1, 8.4],
        [1, -5, -3.3, 30, 41],
        [1, 50, 60, 70, 80],
        [0, -9, -9, -7, -6],
        [0, 3, 3, 3, 3],
        [1, -0.5, 1, 2.5, 5],
    ]
)


@pytest.mark.parametrize("pooling", POOLINGS, ids=str)
def test_every_number_of_channels_matches_the_reference(isa, pooling):
    for channels in 0, 1, 3, 4, 8, 15, 16, 17, 33, 64, 83:
        assert_matches_reference(pooling, floats(2, 6, 5, channels), REGIONS)


@pytest.mark.parametrize("pooling", POOLINGS, ids=str)
@pytest.mark.parametrize(("shape", "regions"), [((2, 1, 1, 3), 6), ((2, 0, 4, 3), 6), ((0, 4, 4, 3), 0)])
def test_tiny_and_empty_images(pooling, shape, regions):
    assert_matches_reference(pooling, floats(*shape), REGIONS[:regions])


def test_nan_never_wins_a_bin(isa):
    images = np.float32([np.nan, -2, np.nan]).reshape(1, 1, 3, 1)
    assert run_native(RoIPool(1, 1, 1.0), images, np.float32([[0, 0, 0, 2, 0]]))[0].item() == -2


@pytest.mark.parametrize("run", [run_native, run_reference])
@pytest.mark.parametrize(
    ("pooling", "region", "message"),
    [
        (RoIAlign(2, 2, 1.0), [2, 0, 0, 1, 1], "region 0 is in image 2, but there are 2 images"),
        (RoIPool(2, 2, 1.0), [-1, 0, 0, 1, 1], "region 0 is in image -1"),
        (RoIPool(2, 2, 1.0), [np.nan, 0, 0, 1, 1], "region 0 is in image nan"),
        (RoIAlign(2, 2, 1.0), [0, 0, 0, 1e30, 1], "a corner that is NaN or beyond 65536 cells"),
        (RoIPool(2, 2, 1.0), [0, np.nan, 0, 1, 1], "a corner that is NaN"),
        (RoIAlign(2, 2, 1.0, aligned=True), [0, 2, 0, 1, 1], "region 0 has a negative size"),
        (RoIAlign(2, 2, 1.0), [0, 0, 1, 1], "regions: expected"),
    ],
)
def test_a_bad_region_is_refused(run, pooling, region, message):
    with pytest.raises(doppio.Error, match=message):
        run(pooling, floats(2, 4, 4, 3), np.float32([region]))
