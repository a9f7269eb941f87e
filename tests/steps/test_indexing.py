import itertools

import numpy as np
import pytest

import doppio
from doppio.primitives.indexing import Gather, GatherElements, Nonzero, Repeat, Scatter
from tests.native import assert_matches_reference, run_native
from tests.samples import NUMBERS, ONE_OF_EACH_SIZE, assert_both_refuse, assert_same_bits, awkward, generator, sample

each_size = pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
each_index_type = pytest.mark.parametrize("index_type", [np.int32, np.int64])


def indices_below(size, shape, index_type=np.int64, *, wraps=False):
    return np.asarray(generator(size, shape).integers(-size * wraps, size, shape), index_type)


@each_size
@each_index_type
def test_gathering(dtype, index_type):
    x = sample((4, 5, 2), dtype)
    for axis, shape, wraps in itertools.product(range(3), [(), (0,), (20,), (2, 3)], (False, True)):
        assert_same_bits(Gather(axis, wraps), x, indices_below(x.shape[axis], shape, index_type, wraps=wraps))


@each_size
def test_gathering_elements(dtype):
    x = sample((4, 5, 3), dtype)
    for axis, count, wraps in itertools.product(range(3), (0, 1, 9), (False, True)):
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        assert_same_bits(GatherElements(axis, wraps), x, indices_below(x.shape[axis], shape, wraps=wraps))


@each_index_type
def test_an_index_out_of_range_is_named(index_type):
    limits, x = np.iinfo(index_type), sample(5)
    for bad in (5, -6, limits.min, limits.max):
        indices = np.array([4, bad, 99], index_type)
        message = f"index {bad} at position 1 is out of range"
        for kind in (Gather, GatherElements):
            assert_both_refuse(f"{message} [-5, 5)", kind(0, wraps=True), x, indices)
        assert_both_refuse(f"{message} [0, 5)", Scatter(), x, indices, sample(3))
    assert_both_refuse("index -1 at position 0 is out of range [0, 5)", Gather(), x, index_type([-1]))


def test_indices_are_checked_even_if_the_result_is_empty():
    assert_both_refuse("index 3 at position 0", Gather(1), sample((0, 3)), np.int64([3]))
    assert_both_refuse("out of range [0, 0)", Gather(), sample((0, 3)), np.int64([0]))
    assert_same_bits(Gather(), sample((0, 3)), np.int64([]))


def test_operands_must_agree_in_size():
    x, indices = sample((2, 3)), np.zeros((3, 1), np.int64)
    assert_both_refuse("indices: expected shape [2, 1], got [3, 1]", GatherElements(1), x, indices)
    assert_both_refuse("at the indices: expected shape [3, 3], got [2, 3]", Scatter(), x, indices[:, 0], x)
    assert_both_refuse("number of lengths: expected 2, got 3", Repeat(), x, indices[:, 0])


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
@pytest.mark.parametrize("combine", ["replace", "add", "multiply", "max", "min"])
def test_scattering_applies_updates_in_order(combine, dtype):
    for row, count in [((), 12), ((3, 7), 12), ((0,), 2), ((2,), 0)]:
        updates = generator(row).choice(np.concatenate([awkward(dtype), sample(60, dtype)]), (count, *row))
        x, indices = sample((5, *row), dtype), indices_below(5, count, np.int32)
        assert_matches_reference(Scatter(combine), x, indices, updates, rtol=0, atol=0)


@each_size
@each_index_type
def test_repeating(dtype, index_type):
    for row, lengths in itertools.product([(), (3,), (0,)], [[], [0, 0], [2, 0, 1, 37]]):
        assert_same_bits(Repeat(), sample((len(lengths), *row), dtype), np.array(lengths, index_type))


def test_bad_lengths_are_refused():
    assert_both_refuse("length -1 at position 1 is negative", Repeat(), sample(2), np.int32([3, -1]))
    with pytest.raises(doppio.Error, match="overflows"):
        run_native(Repeat(), sample(4), np.int64([2**62] * 4))


def test_positions_of_true():
    for mask in (sample(0, bool), np.zeros(5, bool), np.ones(5, bool), sample(100, bool)):
        assert_same_bits(Nonzero(), mask)


def test_threads_share_large_lookups():
    x = sample((7, 300, 33))
    for axis in range(3):
        assert_same_bits(Gather(axis), x, indices_below(x.shape[axis], 2 * x.shape[axis] + 1), threads=3)
        assert_same_bits(GatherElements(axis), x, indices_below(x.shape[axis], x.shape), threads=3)
    assert_same_bits(Repeat(), x, indices_below(5, 7), threads=3)
