import numpy as np
import pytest
from scipy import stats

import doppio
from tests.formats.onnx.oracle import parse, save

COUNT = 20_000
LEAST_P_VALUE = 1e-4


def load(folder, nodes, outputs="y", **initializers):
    return doppio.load(save(folder, parse(f"(float[N, 3] x) => ({outputs}) {{ {nodes} }}", **initializers)))


def draw(model, row=(0, 0, 0)):
    return model.run({"x": np.tile(np.float32(row), (COUNT, 1))})


@pytest.mark.parametrize(
    ("node", "distribution"),
    [
        (f"RandomUniform <shape = [{COUNT}], low = 2.0, high = 5.0, seed = 1.0> ()", stats.uniform(2, 3)),
        ("RandomUniformLike <seed = 1.0> (x)", stats.uniform()),
        (f"RandomNormal <shape = [{COUNT}], seed = 1.0> ()", stats.norm()),
        ("RandomNormalLike <mean = -1.0, scale = 3.0, seed = 1.0> (x)", stats.norm(-1, 3)),
    ],
)
def test_each_run_draws_anew_from_the_distribution_and_a_seed_repeats_the_runs(node, distribution, tmp_path):
    model = load(tmp_path, f"y = {node}")
    first, second = draw(model)["y"], draw(model)["y"]
    assert first.dtype == np.float32
    assert stats.kstest(first.ravel(), distribution.cdf).pvalue > LEAST_P_VALUE
    assert (first != second).mean() > 0.99
    np.testing.assert_array_equal(draw(load(tmp_path, f"y = {node}"))["y"], first)


def test_two_nodes_with_no_seed_differ(tmp_path):
    results = draw(load(tmp_path, "y = RandomNormalLike(x)  z = RandomNormalLike(x)", "y, z"))
    assert abs(np.corrcoef(results["y"].ravel(), results["z"].ravel())[0, 1]) < 0.05


def test_bernoulli_hits_as_often_as_asked(tmp_path):
    never, sometimes, always = draw(load(tmp_path, "y = Bernoulli <seed = 1.0> (x)"), (0, 0.3, 1))["y"].sum(axis=0)
    assert (never, always) == (0, COUNT)
    assert stats.binomtest(int(sometimes), COUNT, 0.3).pvalue > LEAST_P_VALUE


def test_multinomial_follows_the_softmax_of_its_input(tmp_path):
    classes = draw(load(tmp_path, "y = Multinomial <seed = 1.0, sample_size = 2> (x)"), np.log([1, 6, 3]))["y"]
    assert (classes.dtype, classes.shape) == (np.int32, (COUNT, 2))
    assert stats.chisquare(np.bincount(classes.ravel()), np.array([0.2, 1.2, 0.6]) * COUNT).pvalue > LEAST_P_VALUE


def test_dropout_in_training_drops_its_ratio_and_scales_the_rest(tmp_path):
    model = load(tmp_path, "y, kept = Dropout <seed = 1> (x, ratio, on)", "y, kept", ratio=np.float32(0.75), on=True)
    results = draw(model, (2, 2, 2))
    np.testing.assert_array_equal(results["y"], results["kept"] * 8)
    assert stats.binomtest(int(results["kept"].sum()), 3 * COUNT, 0.25).pvalue > LEAST_P_VALUE
