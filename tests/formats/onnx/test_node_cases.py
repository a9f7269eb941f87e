"""The cases that the onnx package generates for its operators: each passes or is refused, and none goes wrong."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import doppio

# Up to COMPLEX128, the types are NumPy's own.
ORDINARY_TYPES = range(TensorProto.FLOAT, TensorProto.COMPLEX128 + 1)
# These expect the very numbers of NumPy's generator. test_random.py checks the distributions instead.
DRAWS = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")


def as_array(data):
    array = numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)
    if array.dtype.kind not in "OU":
        return array
    return np.array([item.encode() if isinstance(item, str) else item for item in array.flat], object).reshape(
        array.shape
    )


def is_ordinary(case):
    values = [*case.model.graph.input, *case.model.graph.output]
    return all(value.type.tensor_type.elem_type in ORDINARY_TYPES for value in values)


def check(case, path):
    path.write_bytes(case.model.SerializeToString())
    model, graph = doppio.load(path), case.model.graph
    for inputs, outputs in case.data_sets:
        results = model.run({value.name: as_array(data) for value, data in zip(graph.input, inputs, strict=True)})
        for value, data in zip(graph.output, outputs, strict=True):
            got, want = results[value.name], as_array(data)
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if DRAWS.match(case.name):
                continue
            if want.dtype.kind in "iubO":
                np.testing.assert_array_equal(got, want)
            else:
                rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol  # as onnx's own runner
                np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, case.atol)


def names_a_cause(case, message):
    """An operator of the case, or a type that doppio lacks."""
    names_type = re.search(r"element type \w+ is not|only tensors are supported, got \w+", message)
    return names_type or any(node.op_type in message for node in case.model.graph.node)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Each case with the exception that it ended in, if any."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    path, outcomes = tmp_path_factory.mktemp("cases") / "case.onnx", []
    for case in cases:
        try:
            check(case, path)
            outcomes.append((case, None))
        except Exception as error:
            outcomes.append((case, error.with_traceback(None)))
    return outcomes


def test_no_case_gets_a_wrong_answer_or_a_crash(outcomes):
    assert {case.name: error for case, error in outcomes if error and not isinstance(error, doppio.Error)} == {}


def test_a_refusal_names_the_operator_or_the_type(outcomes):
    refusals = [(case, str(error)) for case, error in outcomes if isinstance(error, doppio.Error)]
    assert {case.name: message for case, message in refusals if not names_a_cause(case, message)} == {}


def test_nearly_all_cases_over_ordinary_tensors_pass(outcomes):
    passed = Counter(error is None for case, error in outcomes if is_ordinary(case))
    assert passed.total() > 1000
    assert passed[True] / passed.total() >= 0.94, f"with onnx {onnx.__version__}"
