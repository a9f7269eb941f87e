"""Every bundle of the corpus gives the answers that real Caffe2 gave."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import doppio
from doppio.runtime.loading import load_model
from tests.corpus import BUNDLE_INDEX, BUNDLES, assert_all_match, bundle_cases

WITH_CASES = [name for name in BUNDLE_INDEX if name != "writes_parameter"]
STATELESS = [name for name in WITH_CASES if name != "thread_state"]


@pytest.mark.parametrize("name", WITH_CASES)
def test_a_bundle_matches_its_cases(name, isa):
    predictor = doppio.load(BUNDLES / name)
    for inputs, outputs in bundle_cases(name):
        assert_all_match(predictor.run(inputs), outputs)


@pytest.mark.parametrize("name", STATELESS)
def test_eight_threads_with_helpers_of_their_own_get_the_same_answers(name):
    predictor, cases = doppio.load(BUNDLES / name, threads=2), bundle_cases(name) * 16
    with ThreadPoolExecutor(8) as pool:
        for got, (_, want) in zip(pool.map(lambda case: predictor.run(case[0]), cases), cases, strict=True):
            assert_all_match(got, want)


@pytest.mark.parametrize("name", WITH_CASES)
def test_the_advertised_tensors_describe_the_cases(name):
    predictor = doppio.load(BUNDLES / name)
    assert {spec.name for spec in predictor.inputs if not spec.optional} <= set(BUNDLE_INDEX[name]["fed_inputs"])
    for inputs, outputs in bundle_cases(name):
        for specs, arrays in ((predictor.inputs, inputs), (predictor.outputs, outputs)):
            for spec in (spec for spec in specs if spec.name in arrays):
                array = arrays[spec.name]
                assert len(spec.shape) == array.ndim, spec
                assert all(size in (-1, actual) for size, actual in zip(spec.shape, array.shape, strict=True)), spec
                only_copied = name == "copy_ops" and spec.name.startswith("ids")
                assert spec.dtype.numpy.kind == ("f" if only_copied else array.dtype.kind.replace("S", "O")), spec


@pytest.mark.parametrize("name", WITH_CASES)
def test_no_bundle_needs_a_python_step(name):
    assert [node.source for node in load_model(BUNDLES / name).plan.python_nodes] == []
