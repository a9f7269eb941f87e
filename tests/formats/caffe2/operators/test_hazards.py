"""Nets whose answer in Caffe2 is an accident of its memory."""

import numpy as np
import pytest

import doppio
from tests import bundles


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_pooling_window_beyond_the_image_is_refused(tmp_path, pool):
    net = doppio.Net()
    getattr(net, pool)("x", "y", kernel=1, stride=3, legacy_pad=3)
    predictor = bundles.load(tmp_path, net, ["x"], ["y"])
    fitting, overhanging = bundles.floats(1, 2, 4, 7), bundles.floats(1, 2, 4, 6)
    for run in predictor.run, lambda inputs: bundles.eagerly(net, inputs, ["y"]):
        np.testing.assert_array_equal(run({"x": fitting})["y"], fitting[..., ::3, ::3])
        with pytest.raises(doppio.Error, match="starts a window at 6, beyond a size of 6"):
            run({"x": overhanging})


@pytest.mark.parametrize(("written", "read"), [("a", "b"), ("b", "a"), ("c", "a")])
def test_a_write_that_would_show_through_an_alias_is_refused(tmp_path, written, read):
    net = doppio.Net()
    net.Alias(net.Alias(net.Copy("x", "a"), "b"), "c")
    net.Relu(written, written)
    net.Copy(read, "y")
    with pytest.raises(doppio.Error, match=f"reads '{read}' after Relu '{written}' wrote to an Alias"):
        bundles.load(tmp_path, net, ["x"], ["y"])


def test_an_alias_may_be_reshaped_or_take_over_from_its_source():
    net = doppio.Net()
    net.Alias(net.Copy("x", "a"), "b")
    net.ExpandDims("b", "b", dims=[0])
    net.Relu(net.Add(["b", "a"], "b"), "b")
    net.Alias("b", "a")
    net.Copy("a", "y")
    assert bundles.eagerly(net, {"x": np.float32([1, -1])}, ["y"])["y"].tolist() == [[2, 0]]
