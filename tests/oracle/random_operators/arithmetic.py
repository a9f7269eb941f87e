"""Elementwise operators and reductions."""

import numpy as np

from tests.oracle.random_operators.dice import FLOAT, INDEX, draws


def _with_extremes(d, x):
    if d.chance(0.3):
        x = np.where(d.bools(x.shape), x, d.rng.choice(np.array([0, 1, -1, 30, -30], FLOAT), x.shape))
    return np.asarray(x)


@draws("Abs Acos Asin Atan Cbrt Cos Cosh Cube Erf IsNaN Log1p Mish Sin Sinh Softsign Swish Tan")
def _function(d):
    return d.op(_with_extremes(d, d.floats(d.shape(0))))


@draws("Ceil Exp Floor Log Negative Reciprocal Relu Rsqrt Sigmoid Sign Softplus Sqr Sqrt Tanh")
def _function_in_place(d):
    return d.op(_with_extremes(d, d.floats(d.shape(0))), in_place=0.3 * (d.type != "Sign"))


@draws("Clip Elu Gelu HardSigmoid LeakyRelu Logit ReluN ReplaceNaN Scale Selu StumpFunc ThresholdedRelu")
def _function_with_arguments(d):
    numbers = {
        "Clip": "min max",
        "HardSigmoid": "alpha beta",
        "ReluN": "n",
        "ReplaceNaN": "value",
        "Scale": "scale",
        "Selu": "alpha scale",
        "StumpFunc": "threshold low_value high_value",
    }
    arguments = {name: d.maybe(d.number(-1, 3)) for name in numbers.get(d.type, "alpha").split()}
    if d.type in ("Gelu", "Logit"):
        arguments = {"fast_gelu": d.flag()} if d.type == "Gelu" else {"eps": d.maybe(d.number(0.001, 0.6))}
    x = _with_extremes(d, d.floats(d.shape()))
    return d.op(np.where(x > 1, np.nan, x) if d.type == "ReplaceNaN" else x, **arguments)


@draws("Cast")
def _cast(d):
    x = d.pick(d.positive(d.shape()) * 30, d.bools(d.shape()), d.tensor(d.shape(), np.int8, np.uint16, *INDEX))
    return d.op(x, to=d.pick(1, 2, 5, 6, 7, 8, 9, 10, 13, "int64", "FLOAT", "double", "bool"))


@draws("FloatToHalf")
def _to_half(d):
    return d.op(d.floats(d.shape()) * d.pick(1, 1e-6, 1e5), clip=d.flag())


def _broadcasting(d):
    """Two shapes, and the arguments that go with them."""
    shape = d.shape()
    if d.chance():
        first, second = ([d.pick(1, size, size) for size in shape[d.int(0, len(shape)) :]] for _ in range(2))
        return first, [d.nearly(size) for size in second], {}
    start = d.int(0, len(shape) - 1)
    part = [1 if d.chance(0.2) else d.nearly(size) for size in shape[start : d.int(start, len(shape))]]
    return shape, part, {"broadcast": 1, "axis": start if d.chance(0.8) else None}


@draws("Add Sub Mul Div EQ NE LT LE GT GE And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def _binary(d):
    first, second, arguments = _broadcasting(d)
    dtypes = (bool,) if d.type in ("And", "Or", "Xor") else INDEX if "Bit" in d.type else (FLOAT, np.float64, *INDEX)
    a = d.tensor(first, *dtypes)
    b = d.tensor(second, a.dtype)
    return d.op(a, np.where(b == 0, 3, b) if d.type == "Div" else b, **arguments)


@draws("Pow")
def _pow(d):
    first, second, arguments = _broadcasting(d)
    if arguments:
        return d.op(d.positive(first), d.floats(second), **arguments)
    if d.chance():
        return d.op(d.positive(first), d.floats(first))
    return d.op(d.floats(first), exponent=d.pick(-1.0, 0.0, 0.5, 1.0, 2.0, 3.0, d.number()), in_place=0.3)


@draws("SumReduceLike")
def _sum_reduce_like(d):
    shape = d.shape(empty=False)
    start = d.int(0, len(shape) - 1)
    return d.op(d.floats(shape), d.floats(shape[start : d.int(start, len(shape))]), axis=start)


@draws("Sum SumInt SumRelu Max Min Mean")
def _fold(d):
    shape = d.shape(0)
    return d.op(*(d.tensor(shape, np.int32 if "Int" in d.type else FLOAT) for _ in range(d.int(1, 4))), in_place=0.3)


@draws("WeightedSum")
def _weighted_sum(d):
    shape = d.shape(empty=False)
    return d.op(*(each for _ in range(d.int(1, 3)) for each in (d.floats(shape), d.floats([1]))), in_place=0.3)


@draws("Mod")
def _mod(d):
    return d.op(d.ints(d.shape(), -20, 20), divisor=d.int(-5, 5), sign_follow_divisor=d.flag())


@draws("Where Conditional")
def _where(d):
    shape, by_rows = d.shape(), 1 if d.type == "Conditional" else d.flag()
    a = d.tensor(shape)
    condition = d.bools([d.nearly(shape[0]), *([] if by_rows else shape[1:])])
    return d.op(condition, a, d.tensor(shape, a.dtype), broadcast_on_rows=by_rows if d.type == "Where" else None)


@draws("IsMemberOf")
def _is_member_of(d):
    if d.chance(0.3):
        return d.op(d.strings(d.shape(empty=False)), value=d.strings([6]), dtype=4)
    return d.op(d.ints(d.shape(), -3, 6), value=d.ints(d.int(1, 5), -3, 6))


@draws("Assert")
def _assert(d):
    return d.op(d.ints(d.shape(1, 2), 0, 9), outputs=0, error_msg=d.maybe("no zeros"))


@draws("EnforceFinite NanCheck")
def _finite(d):
    x = d.floats(d.shape(1, 2))
    return d.op(np.where(x > 1.2, d.pick(np.nan, np.inf, -np.inf), x), outputs=int(d.type == "NanCheck"))


@draws("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 Moments")
def _reduce(d):
    shape = d.shape()
    axes = sorted({d.int(0, len(shape) - 1) for _ in range(d.int(1, 3))})
    x = d.tensor(shape) if d.type in ("ReduceSum", "ReduceMax", "ReduceMin") else d.floats(shape)
    axes = [axis - len(shape) for axis in axes] if d.chance(0.3) and d.type != "Moments" else axes
    return d.op(x, outputs=1 + (d.type == "Moments"), axes=axes if d.chance(0.8) else None, keepdims=d.flag())


@draws("ReduceFrontSum ReduceFrontMean ReduceFrontMax ReduceBackSum ReduceBackMean ReduceBackMax")
def _reduce_an_end(d):
    shape = d.shape(empty=d.type != "ReduceFrontMax")
    if d.chance():
        return d.op(d.floats(shape), num_reduce_dim=d.maybe(d.int(0, len(shape) - (0 in shape))))
    size, kept = (shape[0], shape[1:]) if "Front" in d.type else (shape[-1], shape[:-1])
    lengths = d.ints(0 if 0 in kept else d.nearly(int(np.prod(kept))), 0, size, np.int32)
    return d.op(d.floats(shape), lengths if size else None, num_reduce_dim=int(size > 0))


@draws("SumElements SumSqrElements LpNorm")
def _total(d):
    return d.op(d.floats(d.shape()), average=d.flag(), p=d.maybe(d.int(1, 2)) if d.type == "LpNorm" else None)


@draws("SumElementsInt")
def _total_of_integers(d):
    return d.op(d.tensor(d.shape(), np.int32))


@draws("AveragedLoss ReduceTailSum MakeTwoClass")
def _of_rows(d):
    return d.op(d.positive(d.shape()) / 3)


@draws("RowwiseMax ColwiseMax")
def _matrix_max(d):
    return d.op(d.floats(d.shape(3, 3)))


@draws("ReduceFrontWeightedSum RowMul SquareRootDivide")
def _weighted_rows(d):
    shape = d.shape(empty=False)
    return d.op(d.floats(shape), d.ints(shape[:1], 0, 4, FLOAT))


@draws("ArgMax ArgMin")
def _arg_reduce(d):
    shape = d.shape(empty=False)
    return d.op(d.tensor(shape), axis=d.maybe(d.int(-1, len(shape) - 1)), keepdims=d.flag())


@draws("TopK")
def _top_k(d):
    shape, k = d.shape(), d.int(1, 6)
    given = d.maybe(np.array([k]))
    x, axis = d.ints(shape, -4, 4, FLOAT), d.maybe(d.int(-1, len(shape) - 1))
    return d.op(x, given, outputs=d.int(2, 3), k=k if given is None else None, axis=axis)
