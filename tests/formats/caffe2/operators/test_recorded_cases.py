import pytest

from doppio.formats.caffe2.operators import CAFFE2
from doppio.runtime.loading import load_model
from tests.operator_cases import RANKING_OPERATORS, export, read_cases, ways_to_run, weights_of

CASES = read_cases("ops") | read_cases("random_ops")


@pytest.mark.filterwarnings("ignore:.*is written to", "error:.*ignoring arguments")
@pytest.mark.parametrize("way", ["workspace", "fed", "stored"])
@pytest.mark.parametrize("type", CASES)
def test_results_and_refusals_are_those_of_caffe2(type, way, tmp_path):
    assert ("", type) in CAFFE2.schemas  # or every refusal would pass
    for case in CASES[type]:
        case.check(ways_to_run(tmp_path)[way])


@pytest.mark.parametrize("type", sorted(RANKING_OPERATORS))
def test_one_native_plan_serves_every_size(type, tmp_path):
    valid = [case for case in CASES[type] if case.outputs is not None]
    assert len(valid) >= 8
    for case in valid:
        export(case, tmp_path / "case.minidb", weights_of(case) if int(case.name.split("/")[1]) % 2 else ())
        plan = load_model(tmp_path / "case.minidb").plan
        assert not plan.python_nodes, case
        assert not any(feed.shape_pinned or feed.elements is not None for feed in plan.signature.values()), case
