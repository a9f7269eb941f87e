"""Whatever the CPU is held to: Caffe2's bundles and operator cases, ONNX's cases, and random nets."""

import warnings

import pytest
from onnx.backend.test.case.node import collect_testcases

import doppio
from doppio.runtime import predictor
from tests.corpus import BUNDLE_INDEX, BUNDLES, assert_all_match, bundle_cases
from tests.formats.onnx import test_node_cases
from tests.operator_cases import read_cases, ways_to_run
from tests.passes import test_random_nets

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]

PARTS = 8  # for processes to share


@pytest.mark.parametrize("name", sorted(BUNDLE_INDEX.keys() - {"writes_parameter"}))
def test_a_bundle_matches_its_cases_step_by_step_and_replayed(name):
    model = doppio.load(BUNDLES / name)
    for inputs, outputs in bundle_cases(name) * (1 if name == "thread_state" else 3):
        assert_all_match(model.run(inputs), outputs)


@pytest.mark.parametrize("part", range(PARTS))
def test_operators_give_what_caffe2_recorded(part, tmp_path):
    ways = ways_to_run(tmp_path)
    for cases in list((read_cases("ops") | read_cases("vision")).values())[part::PARTS]:
        for number, case in enumerate(cases):
            case.check(ways["stored" if number % 2 else "fed"])


@pytest.fixture(scope="module")
def onnx_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


@pytest.mark.parametrize("part", range(PARTS))
def test_each_onnx_case_passes_unless_the_cpu_refuses_it_too(part, onnx_cases, tmp_path, monkeypatch):
    def failure_of(case):
        try:
            return test_node_cases.check(case, tmp_path / "case.onnx")
        except (doppio.Error, AssertionError) as error:
            return str(error)

    failures = {case.name: failure for case in onnx_cases[part::PARTS] if (failure := failure_of(case))}
    monkeypatch.setattr(doppio, "load", predictor.load)
    assert failures == {case.name: failure_of(case) for case in onnx_cases if case.name in failures}


@pytest.mark.parametrize("seed", range(24))
def test_a_random_net_agrees_with_the_references(seed, tmp_path):
    test_random_nets.test_the_native_plan_agrees_with_the_references(seed, tmp_path)
