import re
from pathlib import Path

import numpy as np
import pytest

import doppio
from doppio.formats.caffe2.gradients.rules import RULES
from tests.bundles import load_for, workspace_after
from tests.corpus import assert_matches
from tests.formats.caffe2.gradients.cases import CASES, assert_is_slope, nudged


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_loaded_gradient_matches_finite_differences(case, tmp_path):
    feed = case.feed()
    predictor = load_for(tmp_path, case.saliency_net(), feed)
    results = predictor.run(feed)
    for x in case.variables:
        assert results[f"{x}_grad"].shape == feed[x].shape
        assert_is_slope(results[f"{x}_grad"], [predictor.run(each)["y"] for each in nudged(feed, x)], x)


@pytest.mark.parametrize("case", [case for case in CASES if "Rowwise" not in case.type], ids=str)
def test_add_gradients_agrees_in_a_workspace(case):
    feed, net = case.feed(), case.net()
    gradients = net.add_gradients("y")
    got, want = workspace_after(net, feed), workspace_after(case.saliency_net(), feed)
    for x in case.variables:
        if isinstance(gradients[x], str):
            dense = got.fetch(gradients[x])
        else:
            dense = np.zeros_like(feed[x])
            np.add.at(dense, *map(got.fetch, gradients[x]))
        assert_matches(dense, want.fetch(f"{x}_grad"), x)


def test_every_documented_operator_has_a_rule():
    page = (Path(__file__).parents[4] / "docs" / "gradients.md").read_text()
    table = page.partition("## Operators with a rule")[2].partition("| No gradient")[0]
    listed = [name for row in table.splitlines()[4:] for name in re.split("[,;] ", row.split("|")[2].strip())]
    assert len(listed) > 80
    assert [name for name in listed if " " not in name and name not in RULES] == []


def test_tied_maxima_each_get_the_whole_gradient():
    net = doppio.Net()
    net.MaxPool("x", "y", kernel=2)
    net.add_gradients("y")
    assert workspace_after(net, {"x": np.float32([[[[1, 1, 0], [0, 1, 1]]]])}).fetch("x_grad").tolist() == [
        [[[1, 2, 0], [0, 2, 1]]]
    ]


@pytest.mark.parametrize("op_type", ["Normalize", "ReduceL2"])
def test_the_norm_of_zeros_has_a_finite_gradient(op_type):
    net = doppio.Net()
    getattr(net, op_type)("x", "y")
    net.add_gradients("y")
    assert np.isfinite(workspace_after(net, {"x": np.zeros((2, 3), np.float32)}).fetch("x_grad")).all()


def test_a_division_in_place_has_the_gradient_of_its_divisor():
    net = doppio.Net()
    net.Div(["a", "b"], "a")
    net.add_gradients("a")
    workspace = workspace_after(net, {"a": np.float32([6]), "b": np.float32([2])})
    assert (workspace.fetch("a_grad").item(), workspace.fetch("b_grad").item()) == (0.5, -1.5)


def test_a_gradient_passes_through_half_precision():
    net = doppio.Net()
    net.Scale(net.HalfToFloat(net.FloatToHalf("x")), "y", scale=3.0)
    net.add_gradients("y")
    assert_matches(workspace_after(net, {"x": np.float32([1, 2])}).fetch("x_grad"), np.float32([3, 3]))


def test_a_training_dropout_mask_scales_the_gradient():
    net = doppio.Net()
    net.DropoutGrad(["dy", "mask"], "dx", ratio=0.75, is_test=0)
    assert workspace_after(net, {"dy": np.float32([1, 1]), "mask": [True, False]}).fetch("dx").tolist() == [4, 0]


@pytest.mark.parametrize(
    ("op_type", "shapes", "args", "message"),
    [
        ("ReluGradient", [(2, 3), (3,)], {}, r"expected shape \[2, 3\], got \[3\]"),
        ("AddGradient", [(2, 4), (2, 3), (3,)], {}, r"gradient of the output: expected shape \[2, 3\]"),
        ("FCGradient", [(2, 3), (4, 3), (5, 4)], {}, r"gradient of the output: expected shape \[2, 4\]"),
        ("MaxPoolGradient", [(1, 1, 4, 4)] * 3, {"kernel": 2}, r"expected shape \[1, 1, 3, 3\]"),
        ("ExpandGradient", [(3,), (2, 3)], {}, "does not expand to"),
        ("PadImageGradient", [(1, 1, 2, 2)], {"pad": 2}, "cannot be negative"),
    ],
)
def test_a_gradient_of_the_wrong_shape_is_refused(op_type, shapes, args, message):
    net, feed = doppio.Net(), {f"x{slot}": np.ones(shape, np.float32) for slot, shape in enumerate(shapes)}
    getattr(net, op_type)(list(feed), 2 if op_type in ("AddGradient", "FCGradient") else 1, **args)
    with pytest.raises(doppio.Error, match=message):
        workspace_after(net, feed)
