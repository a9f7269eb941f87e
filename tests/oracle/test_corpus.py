import pytest

from tests.corpus import BUNDLES, assert_all_match, bundle_cases
from tests.oracle import real_caffe2

pytestmark = pytest.mark.caffe2


@pytest.mark.parametrize("name", ["dlrm_small", "chunked"])
def test_the_oracle_gives_the_recorded_answers(name):
    inputs, recorded = zip(*bundle_cases(name), strict=True)
    for got, want in zip(real_caffe2.run_bundle(BUNDLES / name / "model.minidb", inputs), recorded, strict=True):
        assert_all_match(got, want)
