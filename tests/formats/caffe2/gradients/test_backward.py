import copy
import json

import numpy as np
import pytest

import doppio
from doppio.formats.caffe2.messages import net_from_text
from doppio.formats.caffe2.saliency import add_input_gradients
from tests.bundles import workspace_after
from tests.corpus import CAFFE2

RECORDED = {case["name"]: case for case in json.loads((CAFFE2 / "graphs.json").read_text())["add_gradient_operators"]}
MESSAGES = {
    "fan_out_devices_differ": "the gradients of 'x' are on different devices",
    "stop_gradient_unused": "nothing reads the output of StopGradient 's'",
    "copy_sparse": "Copy 'y' cannot take the sparse gradient",
    "copy_from_cpu_input": "no gradient rule for CopyFromCPUInput",
    "copy_on_device_like": "no gradient rule for CopyOnDeviceLike",
    "sparse_plus_dense": "'table' has a sparse and a dense gradient",
    "overwritten_output": "TanhGradient needs 'h', which Relu overwrites",
}


def recorded_net(name):
    return doppio.Net(**vars(net_from_text(RECORDED[name]["net"])))


def described(ops):
    return [(op.type, op.inputs, op.outputs, op.args, op.device_option, op.engine, op.is_gradient_op) for op in ops]


def wiring(net):
    return [(op.type, op.inputs, op.outputs) for op in net.ops if op.is_gradient_op or op.device_option]


@pytest.mark.parametrize("name", [name for name, case in RECORDED.items() if "error" not in case])
def test_gradients_are_those_that_caffe2_derives(name):
    case, net = RECORDED[name], recorded_net(name)
    gradients = net.add_gradients(case["ys"])
    assert described(net.ops) == described(net_from_text(case["result"]).ops)
    assert json.loads(json.dumps(gradients)) == case["gradient_map"]


@pytest.mark.parametrize("name", [name for name, case in RECORDED.items() if "error" in case])
def test_what_caffe2_refuses_is_refused_and_leaves_the_net_alone(name):
    net = recorded_net(name)
    with pytest.raises(doppio.Error, match=MESSAGES[name]):
        net.add_gradients(RECORDED[name]["ys"])
    assert described(net.ops) == described(recorded_net(name).ops)


def test_a_sum_is_tagged_once_even_if_the_operators_carry_the_tag():
    net = doppio.Net()
    net.Mul(["x", "x"], "y", device_option=doppio.DeviceOption(extra_info=["is_auto_gen_sum_ops:1", "a"]))
    net.add_gradients("y")
    assert net.ops[-1].device_option.extra_info == ("a", "is_auto_gen_sum_ops:1")


def test_a_given_gradient_is_added_to_what_flows_back_and_is_not_overwritten():
    net = doppio.Net()
    net.Tanh("x", "y")
    net.Tanh("y", "z")
    gradients = net.add_gradients({"y": "y_grad", "z": "z_grad"})
    assert ("Sum", [gradients["y"], "y_grad"], [gradients["y"]]) in wiring(net)
    assert gradients["y"] != "y_grad"
    assert net.external_inputs == ["x", "z_grad", "y_grad"]


def test_a_gradient_that_two_blobs_share_is_not_updated_in_place():
    net = doppio.Net()
    net.Tanh("b", "r")
    net.Scale("h", "h", scale=2.0)
    net.Sum(["h", "r"], "h")
    net.Tanh("h", "y")
    gradients = net.add_gradients("y")
    assert gradients["r"] == "h_grad"
    assert ("Scale", ["h_grad"], [gradients["h"]]) in wiring(net)
    assert gradients["h"] != "h_grad"


def test_a_forward_blob_named_like_a_gradient_survives():
    net = doppio.Net()
    net.Mul(["x", "x_grad"], "y")
    net.add_gradients("y")
    assert not any("x_grad" in op.outputs for op in net.ops)


def test_a_value_that_was_replaced_gets_no_gradient():
    net = doppio.Net()
    net.Floor("a", "h")
    net.Tanh("b", "h")
    assert set(net.add_gradients("h")) == {"h", "b"}


def test_a_blob_that_a_nested_net_writes_is_not_passed_over():
    branch, net = doppio.Net(), doppio.Net()
    branch.Scale("y", "y", scale=2.0)
    net.Scale("x", "y", scale=2.0)
    net.If("flag", [], then_net=branch)
    with pytest.raises(doppio.Error, match="no gradient rule for If"):
        net.add_gradients("y")


@pytest.mark.parametrize(
    ("ys", "message"),
    [
        ("absent", "no blob 'absent'"),
        (np.ones(2), "ys must be a blob name"),
        ({"y": 1.0}, "the gradient of 'y' must be a blob name"),
        ({"y": ("a", "b", "c")}, "the names of indices and values"),
        ("mean", "no gradient rule for LayerNorm 'y' from its output 'mean'"),
        ("floor", "no gradient rule for Floor 'floor'"),
        ("joined", "Concat 'joined' has 1 outputs, and its gradient needs at least 2"),
    ],
)
def test_bad_requests_are_explained(ys, message):
    net = doppio.Net()
    net.LayerNorm("x", ["y", "mean", "std"])
    net.Floor("x", "floor")
    net.Concat(["x", "x"], "joined")
    del net.ops[-1].outputs[1:]
    with pytest.raises(doppio.Error, match=message):
        net.add_gradients(ys)


def tangled_net(seed):
    """Operators on few names, so that blobs are shared, updated in place and replaced."""
    random, net, blobs = np.random.default_rng(seed), doppio.Net(), ["a", "b"]
    binary, unary = ["Sum", "Add", "Sub", "Mul", "Sum", "Sum"], ["Tanh", "Sqr", "Negative", "Sum", "Negative"]
    for choice in random.integers(len(binary + unary), size=8):
        op_type, inputs = (binary + unary)[choice], random.choice(blobs, 1 + (choice < len(binary))).tolist()
        blobs.append(
            getattr(net, op_type)(inputs, random.choice([inputs[0], blobs[-1], *[f"h{len(blobs)}"] * 3]).item())
        )
    net.Sum(["a", "b", *blobs[-2:]], "y")
    return net


def refusal_of(function, *arguments):
    try:
        function(*arguments)
    except doppio.Error as error:
        return str(error)
    return None


def test_tangled_nets_get_the_right_gradient_or_a_refusal():
    feed, step, derived = {"a": np.float32([0.3]), "b": np.float32([-0.6])}, np.float32(2**-9), 0
    for seed in range(100):
        net = tangled_net(seed)
        traced = copy.deepcopy(net)
        above, below = (workspace_after(net, feed | {"a": feed["a"] + each}).fetch("y") for each in (step, -step))
        slope = pytest.approx((above - below).item() / (2 * step), rel=5e-3, abs=5e-3)
        if refusal := refusal_of(add_input_gradients, traced, [("y", "a")]):
            assert ("no gradient flows" in refusal, slope) == (True, 0), seed
            continue
        assert workspace_after(traced, feed).fetch("a_grad").item() == slope, seed
        if refusal := refusal_of(copy.deepcopy(net).add_gradients, "y"):
            assert "overwrites" in refusal, seed
            continue
        gradient = net.add_gradients("y")["a"]
        assert workspace_after(net, feed).fetch(gradient).item() == slope, seed
        derived += 1
    assert derived > 20
