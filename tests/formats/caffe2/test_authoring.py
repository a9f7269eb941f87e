import copy
import pickle

import numpy as np
import pytest

import doppio
from doppio.graph import dtypes


def arguments(**args):
    net = doppio.Net()
    net.Anything([], "y", **args)
    return net.ops[0].args


def test_a_call_appends_an_operator_and_returns_its_outputs():
    net = doppio.Net("n")
    assert net.FC(["x", "w", "b"], "y") == "y"
    assert net.Reshape("y", ["z", "old"], shape=[-1]) == ("z", "old")
    assert [(op.type, op.inputs, op.outputs) for op in net.ops] == [
        ("FC", ["x", "w", "b"], ["y"]),
        ("Reshape", ["y"], ["z", "old"]),
    ]


def test_blobs_read_before_they_are_written_are_external_inputs():
    net = doppio.Net(external_inputs=["w"])
    net.external_inputs.append("b")
    net.Relu("x", "x")
    net.Mul([net.FC(["x", "w", "b"])] * 2)
    assert net.external_inputs == ["w", "b", "x"]


def test_made_up_names_differ_within_and_between_nets():
    first, second = doppio.Net("n"), doppio.Net("n")
    names = [first.Relu("x"), first.Relu("x"), *first.Split("x", 3), second.Relu("x")]
    assert len(set(names)) == 6


def test_scalar_arguments_keep_their_kind():
    args = arguments(i=3, flag=True, f=0.1, s="NHWC", raw=b"\0", ni=np.int32(4), nf=np.float16(2), absent=None)
    assert args == {"i": 3, "flag": 1, "f": float(np.float32(0.1)), "s": b"NHWC", "raw": b"\0", "ni": 4, "nf": 2.0}
    assert [type(value) for value in args.values()] == [int, int, float, bytes, bytes, int, float]


@pytest.mark.parametrize(
    ("given", "want"),
    [
        ((1, 2**40), np.array([1, 2**40])),
        ([1, 0.5], np.float32([1, 0.5])),
        (np.eye(2), np.float32([1, 0, 0, 1])),
        (np.array([True, False]), np.array([1, 0])),
        (range(2), np.array([0, 1])),
    ],
)
def test_lists_and_arrays_of_numbers_are_flattened(given, want):
    np.testing.assert_array_equal(arguments(values=given)["values"], want, strict=True)


def test_lists_of_strings_and_empty_lists():
    assert arguments(a=["x", b"y\0"], b=[], c=np.zeros(0)) == {"a": [b"x", b"y\0"], "b": [], "c": []}


@pytest.mark.parametrize("dtype", [dtypes.int64, np.int64, np.dtype("int64")])
def test_a_dtype_is_its_code(dtype):
    assert arguments(to=dtype) == {"to": 10}


def test_outputs_that_caffe2_insists_on_are_made_up():
    net = doppio.Net()
    assert net.Reshape(net.Concat(["x", net.LayerNorm("x")]), "y", shape=[-1]) == "y"
    assert [len(op.outputs) for op in net.ops] == [3, 2, 2]
    assert net.add_gradients("y")["x"] == "x_grad"


def test_arguments_are_copies():
    body, values = doppio.Net("body"), np.zeros(2, np.float32)
    body.Relu("x", "x")
    args = arguments(net=body, nets=[body], values=values)
    body.Tanh("x", "x")
    values += 1
    assert [op.type for op in args["net"].ops] == [op.type for op in args["nets"][0].ops] == ["Relu"]
    assert args["values"].tolist() == [0, 0]


def test_operator_fields_are_not_arguments():
    net = doppio.Net()
    net.Relu(
        "x", "y", name="r", engine="CUDNN", device_option=doppio.DeviceOption(1, 2, extra_info=["a"]), random_seed=7
    )
    (op,) = net.ops
    assert (op.name, op.engine, op.args) == ("r", "CUDNN", {})
    assert op.device_option == doppio.DeviceOption(1, 2, random_seed=7, extra_info=("a",))


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (np.zeros(2), {}, "Relu: inputs must be a blob name or a list of blob names, got ndarray"),
        (["x", ("a", "b")], {}, r"got \('a', 'b'\)"),
        ("x", {"outputs": [""]}, "outputs must be a blob name"),
        ("x", {"outputs": -1}, "the number of outputs cannot be -1"),
        ("x", {"engine": 1}, "engine must be strings"),
        ("x", {"device_option": "cuda"}, "must be a doppio.DeviceOption"),
        ("x", {"device_option": doppio.DeviceOption("cuda")}, "device_type must be an integer"),
        ("x", {"device_option": doppio.DeviceOption(extra_info="a")}, "extra_info must be a list of strings"),
        ("x", {"random_seed": -1}, "random_seed must be an integer from 0"),
        ("x", {"a": {"b": 1}}, "argument 'a' must be a number"),
        ("x", {"a": [1, "b"]}, "argument 'a' must be a number"),
        ("x", {"a": [[1], [1, 2]]}, "argument 'a' must be a number"),
        ("x", {"a": 2**63}, "argument 'a' does not fit"),
    ],
)
def test_a_bad_call_is_explained_and_adds_nothing(inputs, options, message):
    net = doppio.Net()
    with pytest.raises(doppio.Error, match=message):
        net.Relu(inputs, **options)
    assert net.ops == net.external_inputs == []


def test_only_capitalised_names_are_operators():
    with pytest.raises(AttributeError, match="start with a capital"):
        doppio.Net().relu("x")
    with pytest.raises(AttributeError, match=r"use net\.external_outputs"):
        doppio.Net().AddExternalOutput("y")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_grows_on_its_own(clone):
    net = doppio.Net()
    net.Relu("x", "y")
    twin = clone(net)
    twin.Tanh("y", "z")
    assert (len(net.ops), len(twin.ops), twin.external_inputs) == (1, 2, ["x"])
