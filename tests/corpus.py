"""The bundles and results recorded from real Caffe2; tests/data/caffe2/README.md has their provenance."""

import json
from pathlib import Path

import numpy as np

CAFFE2 = Path(__file__).parent / "data" / "caffe2"
BUNDLES = CAFFE2 / "bundles"
BUNDLE_INDEX = json.loads((BUNDLES / "index.json").read_text())


def bundle_cases(name):
    """A list of (inputs, outputs), in the order Caffe2 ran them."""
    cases = {}
    with np.load(BUNDLES / name / "cases.npz") as archive:
        for key in archive:
            number, direction, blob = key.split("/", 2)
            cases.setdefault(int(number), {"in": {}, "out": {}})[direction][blob] = archive[key]
    return [(case["in"], case["out"]) for _, case in sorted(cases.items())]


def assert_matches(got, want, label=""):
    """The corpus's tolerance: float32 and float64 are close, all else is exact."""
    assert got.shape == want.shape, label
    if want.dtype.kind in "SO":
        assert got.tolist() == want.tolist(), label
        return
    assert got.dtype == want.dtype, label
    if want.dtype in (np.float32, np.float64):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=label)
    else:
        np.testing.assert_array_equal(got, want, err_msg=label)


def assert_all_match(got, want):
    assert set(got) == set(want)
    for name, array in want.items():
        assert_matches(got[name], array, name)
