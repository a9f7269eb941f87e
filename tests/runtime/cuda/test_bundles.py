"""The corpus on the GPU."""

import pytest

import doppio
from tests.corpus import BUNDLE_INDEX, BUNDLES, assert_all_match, bundle_cases

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]


@pytest.mark.parametrize("name", sorted(BUNDLE_INDEX.keys() - {"writes_parameter"}))
def test_a_bundle_matches_its_cases_step_by_step_and_replayed(name):
    predictor = doppio.load(BUNDLES / name, device="cuda")
    for inputs, outputs in bundle_cases(name) * (1 if name == "thread_state" else 3):
        assert_all_match(predictor.run(inputs), outputs)
