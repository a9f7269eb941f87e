import math
from statistics import NormalDist

import numpy as np
import pytest

import doppio

SHAPE = [200, 50, 2]


def draw(type, *inputs, seed=1, outputs=("y",), **arguments):
    net, workspace = doppio.Net("random"), doppio.Workspace()
    for index, array in enumerate(inputs):
        workspace.feed(f"x{index}", array)
    names = [f"x{index}" for index in range(len(inputs))]
    getattr(net, type)(names, list(outputs), device_option=doppio.DeviceOption(random_seed=seed), **arguments)
    workspace.run(net)
    return [workspace.fetch(name) for name in outputs]


def uniform(low, high):
    return lambda x: (x - low) / (high - low)


@pytest.mark.parametrize(
    ("type", "arguments", "cumulative"),
    [
        ("UniformFill", {}, uniform(0, 1)),
        ("UniformFill", {"min": -3.0, "max": 0.5}, uniform(-3, 0.5)),
        ("XavierFill", {}, uniform(-math.sqrt(3 / 100), math.sqrt(3 / 100))),
        ("GaussianFill", {}, NormalDist().cdf),
        ("GaussianFill", {"mean": 2.0, "std": 0.25}, NormalDist(2, 0.25).cdf),
        ("MSRAFill", {}, NormalDist(0, math.sqrt(2 / 400)).cdf),
    ],
)
def test_fills_follow_their_distribution(type, arguments, cumulative):
    (drawn,) = draw(type, shape=SHAPE, **arguments)
    assert (drawn.dtype, list(drawn.shape)) == (np.float32, SHAPE)
    shares = np.array([cumulative(x) for x in sorted(drawn.ravel().tolist())])
    distance = np.abs(shares - np.linspace(0, 1, drawn.size)).max()
    assert distance < 1.95 / math.sqrt(drawn.size)  # Kolmogorov's bound for 99.9%


@pytest.mark.parametrize("bounds_are_inputs", [False, True])
def test_integers_include_both_bounds_evenly(bounds_are_inputs):
    if bounds_are_inputs:
        (drawn,) = draw("UniformIntFill", np.array(SHAPE), np.int32(-2), np.int32(2), input_as_shape=1)
    else:
        (drawn,) = draw("UniformIntFill", shape=SHAPE, min=-2, max=2)
    values, counts = np.unique(drawn, return_counts=True)
    assert (drawn.dtype, values.tolist()) == (np.int32, [-2, -1, 0, 1, 2])
    np.testing.assert_allclose(counts / drawn.size, 0.2, atol=0.01)


def test_bounds_that_hold_no_number_give_no_rows():
    (drawn,) = draw("UniformFill", np.zeros((4, 3)), np.float32(1), np.float32(0))
    assert drawn.shape == (0, 3)


def test_bounds_in_the_wrong_order_are_refused():
    with pytest.raises(doppio.Error, match="'min' must be below 'max'"):
        draw("UniformFill", shape=[2], min=1.0, max=0.0)


def test_only_a_seed_makes_a_fill_repeat():
    first, again, other, unseeded, unseeded_again = (
        draw("GaussianFill", shape=[8], seed=seed)[0].tolist() for seed in (5, 5, 6, None, None)
    )
    assert first == again != other
    assert unseeded != unseeded_again


def test_an_operator_without_a_device_option_takes_the_seed_of_its_net():
    net, workspace = doppio.Net("random"), doppio.Workspace()
    net.GaussianFill([], "y", shape=[8])
    net.device_option = doppio.DeviceOption(random_seed=5)
    workspace.run(net)
    assert workspace.fetch("y").tolist() == draw("GaussianFill", shape=[8], seed=5)[0].tolist()


def test_a_fill_draws_once_in_an_init_net_and_anew_for_each_request_in_the_predict_net(tmp_path):
    init, predict = doppio.Net("init"), doppio.Net("predict")
    init.UniformFill([], "weights", shape=[8])
    predict.Add(["x", "weights"], "fixed")
    predict.UniformFill("x", "fresh", device_option=doppio.DeviceOption(random_seed=3))
    path = tmp_path / "model.minidb"
    doppio.export(path, predict, {"weights": np.zeros(1, np.float32)}, ["x"], ["fixed", "fresh"], global_init_net=init)
    predictor = doppio.load(path)
    first, second = (predictor.run({"x": np.zeros(8, np.float32)}) for _ in range(2))
    assert first["fixed"].any()
    assert first["fixed"].tolist() == second["fixed"].tolist()
    assert first["fresh"].tolist() != second["fresh"].tolist()


def test_dropout_in_training_drops_its_share_and_scales_the_rest():
    dropped, mask = draw("Dropout", np.ones(SHAPE, np.float32), outputs=("y", "mask"), ratio=0.75, is_test=0)
    assert mask.mean() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_array_equal(dropped, mask * 4)
