"""doppio against real Caffe2 on random operators. FUZZ_SEEDS=100:400 tries other seeds, and more of them."""

import os

import pytest

from tests.operator_cases import ways_to_run
from tests.oracle.random_operators import GENERATORS, ask_caffe2

pytestmark = pytest.mark.caffe2
SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:25").split(":")))


@pytest.fixture(scope="module")
def cases():
    return ask_caffe2(GENERATORS, SEEDS)


@pytest.mark.filterwarnings("ignore:.*is written to")
@pytest.mark.parametrize("type", GENERATORS)
def test_results_and_refusals_match(type, cases, tmp_path):
    assert sum(case.outputs is not None for case in cases[type]) >= len(SEEDS) / 4, "too few cases are valid"
    for run in ways_to_run(tmp_path).values():
        for case in cases[type]:
            case.check(run)
