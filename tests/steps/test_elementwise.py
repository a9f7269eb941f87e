import itertools

import numpy as np
import pytest

from doppio.graph.dtypes import dtype_of
from doppio.primitives.elementwise import Activate, Activation, Binary, Cast, Unary, Where
from doppio.primitives.shapes import Range
from tests.native import assert_matches_reference, run_native
from tests.samples import (
    ACTIVATIONS,
    BOOL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    ONE_OF_EACH_SIZE,
    VECTOR_EDGES,
    assert_both_refuse,
    assert_same_bits,
    awkward,
    sample,
    tolerance,
)

VECTOR_UNARY = ["abs", "negative", "sign", "round", "floor", "ceil", "sqrt", "exp", "log", "erf"]
TRIGONOMETRY = ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
COMPARISONS = ["equal", "less", "less_equal"]
ARITHMETIC = ["add", "subtract", "multiply", "maximum", "minimum", "power"]
DIVISIONS = ["divide", "mod", "fmod"]
LOGIC = ["and", "or", "xor"]

BROADCASTS = [
    ((), ()),
    ((5, 37), ()),
    ((1,), (5, 37)),
    ((5, 37), (37,)),
    ((5, 37), (5, 1)),
    ((5, 1), (1, 37)),
    ((2, 9, 9, 3), (3,)),  # short rows, which are joined
    ((1, 3), (83, 3)),
    ((83, 3), (83, 1)),
    ((2, 70, 31), (2, 1, 31)),
    ((2, 4, 4, 24), (2, 1, 1, 24)),
    ((2, 3, 17, 17), (2, 1, 1, 17)),
    ((2, 3, 17, 17), (2, 1, 17, 17)),
    ((2, 1, 3, 1, 5), (4, 1, 2, 1)),
    ((0, 3), (1, 3)),
    ((2, 1), (0,)),
]


def with_awkward_values(dtype):
    return np.concatenate([awkward(dtype), sample(40, dtype)])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_activations(isa, dtype):
    for activation in ACTIVATIONS:
        assert_matches_reference(Activate(activation), with_awkward_values(dtype), **tolerance(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions_of_floats(isa, dtype):
    for op in [*VECTOR_UNARY, *TRIGONOMETRY, "expm1", "log1p"]:
        assert_matches_reference(Unary(op), with_awkward_values(dtype), **tolerance(dtype))


def test_gelu_keeps_the_digits_of_its_negative_tail(isa):
    x = np.linspace(-6, 6, 20_001, dtype=np.float32)
    assert_matches_reference(Activate(Activation("gelu")), x, rtol=1e-4, atol=0)
    assert_matches_reference(Activate(Activation("gelu")), x, rtol=3e-7, atol=3e-7)


def test_rounding_is_exact_and_keeps_the_sign_of_zero(isa):
    edges = np.float32(
        [0, 0.25, 0.49999997, 0.5, 1.5, 2.5, 2**22 + 0.5, 2**23 - 0.5, 2**23, 2**23 + 1, 2**24 + 2, 3e38]
    )
    for op in ("round", "floor", "ceil", "abs", "negative", "sign"):
        assert_same_bits(Unary(op), np.concatenate([edges, -edges]))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_functions_of_integers(dtype):
    for op in ("abs", "negative", "sign", "not"):
        assert_matches_reference(Unary(op), with_awkward_values(dtype))


def test_lengths_around_vector_edges(isa):
    for length in [0, *VECTOR_EDGES]:
        a, b = sample(length), sample(length, seed=1)
        assert_matches_reference(Activate(Activation("tanh")), a)
        assert_matches_reference(Unary("exp"), a)
        assert_matches_reference(Binary("divide"), a, b)
        assert_matches_reference(Binary("less"), a, b)
        assert_same_bits(Where(), a < b, a, b)
        for source, target in (("uint8", "float32"), ("float16", "float32"), ("float32", "float16")):
            assert_same_bits(Cast(dtype_of(np.empty(0, target))), sample(length, source))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_pair_of_awkward_floats(isa, dtype):
    values = with_awkward_values(dtype)
    for op in ARITHMETIC + DIVISIONS + COMPARISONS:
        assert_matches_reference(Binary(op), values[:, None], values, **tolerance(dtype))


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1])
def test_powers_with_one_exponent(isa, exponent):
    assert_matches_reference(Binary("power"), sample((3, 21)), np.float32(exponent))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_every_pair_of_awkward_integers(dtype):
    values = with_awkward_values(dtype)
    for op in [*ARITHMETIC, *COMPARISONS, *LOGIC, "shift_left", "shift_right"]:
        assert_matches_reference(Binary(op), values[:, None], values)
    for op in DIVISIONS:
        assert_matches_reference(Binary(op), values[:, None], values[values != 0])


def test_integer_division_truncates_and_wraps():
    a, b = np.int64([-7, 7, -(2**63)]), np.int64([2, -2, -1])
    results = [run_native(Binary(op), a, b)[0].tolist() for op in DIVISIONS]
    assert results == [[-3, -3, -(2**63)], [1, -1, 0], [-1, 1, 0]]


@pytest.mark.parametrize("op", DIVISIONS)
def test_integer_division_by_zero_is_refused_unless_nothing_is_divided(op):
    assert_both_refuse("integer division by zero", Binary(op), np.int32([1, 2]), np.int32([1, 0]))
    assert_matches_reference(Binary(op), np.zeros((0, 1), np.int32), np.int32([0]))


def test_logic():
    assert_matches_reference(Unary("not"), awkward(BOOL))
    for op in LOGIC + COMPARISONS:
        assert_matches_reference(Binary(op), awkward(BOOL)[:, None], awkward(BOOL))


def test_any_byte_but_zero_is_true(isa):
    odd = np.uint8([0, 2, 255]).view(bool)
    assert run_native(Binary("and"), odd, np.True_)[0].view(np.uint8).tolist() == [0, 1, 1]
    assert run_native(Unary("not"), odd)[0].view(np.uint8).tolist() == [1, 0, 0]
    assert run_native(Where(), odd, np.float32(1), np.float32(0))[0].tolist() == [0, 1, 1]


def test_patterns_of_broadcasting(isa):
    for left, right in BROADCASTS:
        for dtype in (np.float32, np.int64):
            a, b = sample(left, dtype), sample(right, dtype, seed=1)
            assert_same_bits(Binary("subtract"), a, b)
            assert_same_bits(Binary("less"), b, a)
        assert_same_bits(Where(), sample(right, bool), np.float32(-np.inf), sample(left))
        assert_same_bits(Where(), sample(left, bool), sample(right), sample(left))


@pytest.mark.parametrize("dtype", [*ONE_OF_EACH_SIZE, BOOL, np.dtype("int32")], ids=str)
def test_where_keeps_every_bit(isa, dtype):
    for shapes in itertools.permutations([(3, 1), (3, 19), (19,)]):
        assert_same_bits(Where(), sample(shapes[0], bool), sample(shapes[1], dtype), sample(shapes[2], dtype, seed=1))


def test_shapes_that_do_not_broadcast_are_refused():
    assert_both_refuse("cannot broadcast shapes [2, 3] and [2]", Binary("add"), sample((2, 3)), sample(2))
    assert_both_refuse("cannot broadcast shapes [0] and [2]", Binary("add"), sample(0), sample(2))
    assert_both_refuse("shapes [1] and [2] and [3]", Where(), sample(1, bool), sample(2), sample(3))


@pytest.mark.parametrize("source", [*NUMBERS, BOOL], ids=str)
def test_casts(source):
    values = np.concatenate([awkward(source), sample(600, source)])
    if source in FLOATS:
        limits = [sign * 2.0**bits * nudge for sign in (1, -1) for bits in (8, 31, 32, 63, 64) for nudge in (1, 0.99)]
        with np.errstate(over="ignore"):
            values = np.concatenate([values, np.array([*limits, 1e-7, 1e-42, 1e300]).astype(source)])
    for target in [*NUMBERS, BOOL]:
        assert_matches_reference(Cast(dtype_of(np.empty(0, target))), values, rtol=0, atol=0)


def test_a_double_is_rounded_to_a_half_only_once(isa):
    ties = np.array([1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 65520])
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert_same_bits(Cast(dtype_of(np.empty(0, np.float16))), np.concatenate([values, -values]))


def test_threads_share_large_tensors():
    x = sample((3, 301, 257))
    assert_matches_reference(Activate(Activation("relu")), x, threads=3)
    assert_matches_reference(Unary("sin"), x, threads=3)
    assert_same_bits(Cast(dtype_of(np.empty(0, np.int8))), x.astype(np.float16), threads=3)
    for other in (x.shape, (), (257,), (3, 1, 1), (3, 301, 1), (3, 1, 257)):
        assert_same_bits(Binary("multiply"), x, sample(other, seed=1), threads=3)
    assert_same_bits(Binary("add"), sample((70001, 3)), sample(3), threads=3)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_ranges(dtype):
    for count in (0, 1, 3000):
        start, step = sample(2, dtype)
        assert_matches_reference(Range(), start, step, np.int64(count), **tolerance(dtype))
    assert_both_refuse("a size cannot be negative, got shape [-1]", Range(), start, step, np.int64(-1))
