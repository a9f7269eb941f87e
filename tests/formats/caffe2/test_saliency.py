import numpy as np
import pytest

import doppio
from doppio.formats.caffe2.saliency import add_input_gradients
from doppio.runtime.loading import load_model
from tests.bundles import load_for, workspace_after
from tests.corpus import assert_all_match, assert_matches, bundle_cases
from tests.formats.caffe2.gradients.cases import SALIENCIES, converted


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "output", "source"), SALIENCIES)
def test_a_converted_bundle_keeps_its_outputs_and_adds_the_slope(name, output, source, tmp_path):
    predictor = doppio.load(converted(name, output, source, tmp_path / "model"))
    for feed, want in bundle_cases(name):
        results = predictor.run(feed)
        gradient = results[f"{source}_grad"]
        assert_all_match({blob: results[blob] for blob in want}, want)
        assert gradient.shape == feed[source].shape
    # Along the gradient, with its elements reweighted: a random direction would drown in rounding.
    direction = gradient * np.random.default_rng(0).uniform(0, 2, gradient.shape).astype(np.float32)
    step = direction * (2e-3 / np.abs(direction).max())
    above, below = (predictor.run(feed | {source: feed[source] + each})[output] for each in (step, -step))
    assert (above - below).sum() / 2 == pytest.approx((gradient * step).sum(), rel=0.02)


@pytest.mark.parametrize(("name", "output", "source"), SALIENCIES)
def test_a_converted_bundle_needs_no_python_step(name, output, source, tmp_path):
    assert not load_model(converted(name, output, source, tmp_path / "model")).plan.python_nodes


def test_only_the_path_between_the_blobs_is_differentiated():
    net = doppio.Net()
    net.Floor("other", "floor")
    net.MatMul(["x", "w"], "h")
    net.Mul(["h", "floor"], "y")
    net.Tanh("y", "later")
    assert add_input_gradients(net, [("y", "x")]) == net.external_outputs == ["x_grad"]
    assert [op.type for op in net.ops[4:]] == ["ConstantFill", "MulGradient", "MatMul"]


def test_overwritten_blobs_are_saved_and_the_input_is_taken_as_it_came(tmp_path):
    net = doppio.Net(external_outputs=["x"])
    net.Sqr("x", "x")
    net.Tanh("x", "x")
    net.Mul(["x", "x"], "x")
    add_input_gradients(net, [("x", "x")])
    x = np.float32([0.3, -0.8])
    tanh = np.tanh(x * x)
    assert_all_match(
        load_for(tmp_path, net, {"x": x}).run({"x": x}), {"x": tanh**2, "x_grad": 4 * tanh * (1 - tanh**2) * x}
    )


def test_several_pairs_keep_their_gradients_apart():
    net = doppio.Net()
    net.Mul(["a", "b"], "product")
    net.Sum(["product", "c", "d"], "total")
    net.Scale("total", "scaled", scale=10.0)
    pairs = [("scaled", "a"), ("total", "b"), ("scaled", "c"), ("scaled", "d"), ("total", "product"), ("scaled", "a")]
    names = add_input_gradients(net, pairs)
    workspace = workspace_after(net, {name: np.float32([value]) for value, name in enumerate("abcd", 2)})
    gradients = {name: workspace.fetch(name).item() for name in names}
    assert gradients == {"a_grad": 30, "b_grad": 2, "c_grad": 10, "d_grad": 10, "product_grad": 1}


def test_sparse_gradients_and_every_copy_reach_the_input():
    net = doppio.Net()
    copied = net.CopyOnDeviceLike([net.EnsureCPUOutput(net.CopyFromCPUInput("x")), "x"])
    net.Add([net.Gather([copied, "ids"]), net.Scale("x", scale=0.5)], "y")
    add_input_gradients(net, [("y", "x")])
    assert_matches(
        workspace_after(net, {"x": np.float32([1, 2, 3]), "ids": [2, -1, 0]}).fetch("x_grad"),
        np.float32([1.5, 0.5, 2.5]),
    )


def test_an_axis_of_size_one_is_summed_whichever_input_has_it(tmp_path):
    net = doppio.Net()
    net.Add(["a", "b"], "y")
    add_input_gradients(net, [("y", "a"), ("y", "b")])
    predictor = load_for(tmp_path, net, dict.fromkeys("ab", np.zeros((3, 3), np.float32)))
    for a, b in [((1, 3), (2, 1)), ((2, 3), (2, 3)), ((0, 3), (1, 3))]:
        size = np.prod(np.broadcast_shapes(a, b))
        got = predictor.run({"a": np.zeros(a, np.float32), "b": np.zeros(b, np.float32)})
        want = {"a_grad": a, "b_grad": b}
        assert_all_match(got, {k: np.full(s, size / max(np.prod(s), 1), np.float32) for k, s in want.items()})


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([("y", "absent")], "no blob 'absent'"),
        ([("y", "ids")], "no gradient flows from 'y' to 'ids'"),
        ([("x", "y")], "no gradient flows from 'x' to 'y'"),
        ([("y", "taken")], "already has a blob 'taken_grad'"),
        ([("y", "x"), ("floor", "x")], "'x_grad' cannot be the gradient of both 'y' and 'floor'"),
        ([("y", "x"), ("floor", "taken_grad")], "no gradient rule for Floor"),
    ],
)
def test_a_bad_pair_is_explained_and_changes_nothing(pairs, message):
    net = doppio.Net()
    net.Gather(["x", "ids"], "y")
    net.Relu("taken", "taken_grad")
    net.Floor("taken_grad", "floor")
    with pytest.raises(doppio.Error, match=message):
        add_input_gradients(net, pairs)
    assert (len(net.ops), net.external_outputs) == (3, [])
