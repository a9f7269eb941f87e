import itertools

import numpy as np
import pytest

from doppio.primitives.indexing import SearchSorted
from doppio.primitives.reductions import ArgReduce, CumSum, LayerNorm, Reduce, Softmax, TopK
from tests.native import assert_matches_reference, run_native
from tests.samples import (
    BOOL,
    FLOATS,
    NUMBERS,
    VECTOR_EDGES,
    assert_both_refuse,
    assert_same_bits,
    awkward,
    generator,
    sample,
    tolerance,
)

OPS = ["sum", "mean", "max", "min", "product"]


def subsets_of_axes(rank):
    return [axes for count in range(rank + 1) for axes in itertools.combinations(range(rank), count)]


def with_ties(shape, dtype):
    return generator(shape).choice(awkward(dtype), shape)


@pytest.mark.parametrize("op", OPS[:4])
def test_rows_and_columns_around_vector_edges(isa, op):
    for size in [*VECTOR_EDGES, 255, 256, 257, 530]:
        assert_matches_reference(Reduce(op, (1,)), sample((3, size)) - 4 * (op == "max") + 4 * (op == "min"))
        assert_matches_reference(Reduce(op, (1,)), sample((2, size % 19 + 2, size)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_every_choice_of_axes(dtype):
    for shape in [(), (3, 4, 5, 6), (3, 1, 5, 1)]:
        for axes, op in itertools.product(subsets_of_axes(len(shape)), ("mean", "max")):
            assert_matches_reference(Reduce(op, axes), sample(shape, dtype), **tolerance(dtype))


@pytest.mark.parametrize("dtype", [*NUMBERS, BOOL], ids=str)
def test_every_type_with_and_without_elements(dtype):
    for op in ["max", "min"] if dtype == BOOL else OPS:
        for shape in [(3, 4, 5), (0, 4, 5), (3, 0, 5)]:
            assert_matches_reference(Reduce(op, (0, 2)), sample(shape, dtype), **tolerance(dtype))


def test_the_mean_of_small_integers_does_not_wrap():
    assert run_native(Reduce("mean", (0,)), np.uint8([200, 255, 250]))[0].tolist() == [235]
    assert run_native(Reduce("mean", (0,)), np.int8([-100, -101]))[0].tolist() == [-100]


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_special_value_counts_wherever_it_is(isa, special):
    x = np.where(np.eye(37, dtype=bool), np.float32(special), sample((37, 37)))
    for axis in (0, 1):
        for op in OPS:
            assert_matches_reference(Reduce(op, (axis,)), x)
        for log in (False, True):
            assert_matches_reference(Softmax(axis, log), x)
    assert_matches_reference(LayerNorm(1, 1e-5), x, None, None)


def test_long_sums_stay_accurate(isa):
    x = sample(1 << 19)
    for values in (x - x.mean(dtype=np.float64).astype(np.float32), np.full_like(x, 0.1)):
        assert_matches_reference(Reduce("sum", (0,)), values, rtol=1e-6)
        assert_matches_reference(Reduce("sum", (0,)), values.reshape(-1, 2), rtol=1e-6)
    assert_matches_reference(Reduce("mean", (0,)), np.full(40, 3e38, np.float32))
    assert_matches_reference(Softmax(0), x, rtol=2e-6, atol=0)


@pytest.mark.parametrize("log", [False, True])
def test_softmax_around_vector_edges(isa, log):
    for size in [0, *VECTOR_EDGES]:
        assert_matches_reference(Softmax(1, log), 30 * sample((3, size)) - 500)
        assert_matches_reference(Softmax(1, log), 30 * sample((2, 5, size)) + 500)


def test_softmax_of_masked_scores(isa):
    scores = np.where(np.tri(20, k=-1, dtype=bool), sample((20, 20)), np.float32(-np.inf))
    for axis, log in itertools.product((0, 1), (False, True)):
        assert_matches_reference(Softmax(axis, log), scores, atol=0 if not log else 1e-6)


@pytest.mark.parametrize(("dtype", "gap"), [(np.float32, 18), (np.float64, 40)])
def test_log_softmax_keeps_the_digits_of_a_probability_near_one(isa, dtype, gap):
    for axis in 0, 1:
        assert_matches_reference(Softmax(axis, log=True), dtype([[0, -gap], [-gap, 0]]), atol=0)


def test_layer_norm_around_vector_edges(isa):
    for size in [0, *VECTOR_EDGES, 768]:
        assert_matches_reference(LayerNorm(1, 1e-5), sample((3, size)), sample(size), sample(size, seed=1))


@pytest.mark.parametrize(("offset", "spread"), [(1e5, 1), (7, 0), (0, 1e25), (0, 1e-25)])
def test_layer_norm_of_rows_at_any_scale(isa, offset, spread):
    assert_matches_reference(
        LayerNorm(1, 1e-60), np.float32(spread) * sample((4, 100)) + np.float32(offset), None, None
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_normalising_every_type_along_every_axis(dtype):
    x = sample((3, 4, 5), dtype)
    for axis in range(3):
        for log in (False, True):
            assert_matches_reference(Softmax(axis, log), x, **tolerance(dtype))
        weights = [None, sample(x.shape[axis:], dtype, seed=1)]
        for scale, bias in itertools.product(weights, weights):
            assert_matches_reference(LayerNorm(axis, 1e-3), x, scale, bias, **tolerance(dtype))


def test_layer_norm_refuses_weights_of_another_shape():
    x, norm = sample((2, 3)), LayerNorm(1, 1e-5)
    assert_both_refuse("given the scale: expected shape [4], got [3]", norm, x, sample(4), None)
    assert_both_refuse("given the bias: expected shape [1], got [3]", norm, x, None, sample(1))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_running_sums(dtype):
    for shape, axis in itertools.product([(3, 20, 5), (3, 0, 5)], range(3)):
        assert_same_bits(CumSum(axis), sample(shape, dtype))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_positions_of_extremes(dtype):
    for op, axis, last in itertools.product(("max", "min"), range(3), (False, True)):
        assert_same_bits(ArgReduce(op, axis, last), with_ties((6, 40, 5), dtype))


def test_an_empty_axis_has_no_extreme():
    assert_both_refuse("axis 1 is empty, so it has no min", ArgReduce("min", 1), sample((2, 0)))
    assert_same_bits(ArgReduce("min", 1), sample((0, 2)))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_top_k_breaks_ties_by_position(dtype):
    x = with_ties((3, 60, 2), dtype)
    for (axis, k), largest in itertools.product([(1, 0), (1, 5), (1, 30), (1, 60), (0, 2), (2, 1)], (False, True)):
        assert_matches_reference(TopK(axis, largest), x, np.int64(k), rtol=0, atol=0)


@pytest.mark.parametrize("k", [-1, 4])
def test_top_k_refuses_more_than_there_are(k):
    assert_both_refuse(f"cannot take {k} from axis 1 of shape [2, 3]", TopK(1), sample((2, 3)), np.int64(k))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_searching_boundaries(dtype):
    x = awkward(dtype)
    boundaries = np.repeat(np.array(sorted(value for value in x[::2] if value == value), dtype), 2)
    for inclusive, count in itertools.product((False, True), (0, 1, None)):
        assert_same_bits(SearchSorted(inclusive), boundaries[:count], x[None])


@pytest.mark.parametrize("axis", range(3))
def test_threads_share_the_lines(axis):
    x = sample((5, 203, 131))
    for primitive in (Reduce("mean", (axis,)), Softmax(axis), CumSum(axis), ArgReduce("max", axis)):
        assert_matches_reference(primitive, x, threads=3)
    assert_matches_reference(LayerNorm(axis, 1e-5), x, None, None, threads=3)
    assert_same_bits(TopK(axis), x, np.int64(3), threads=3)
    assert_same_bits(SearchSorted(), np.float32([-1, 0, 1]), x[axis], threads=3)
