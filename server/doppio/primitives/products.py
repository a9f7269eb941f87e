"""Matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from doppio.graph import dtypes, sizes
from doppio.graph.dtypes import Array
from doppio.primitives.elementwise import NO_ACTIVATION, Activation, widened
from doppio.primitives.graph import Type, Value
from doppio.primitives.primitive import (
    FLOATS,
    NUMBERS,
    Primitive,
    broadcast_shape,
    common_dtype,
    expect,
    expect_dtype,
    expect_rank,
    same_shape,
    same_size,
)


def check_epilogue(result: Type, bias: Value | None, residual: Value | None) -> Type:
    """The bias has an element for each of the last axis, and the residual has the result's shape."""
    shape = [size for size in result.shape if size is not None]
    for operand, expected, what in ((bias, shape[-1:], "bias"), (residual, shape, "residual")):
        if operand is not None:
            expect_dtype(operand, [result.dtype], what)
            same_shape(operand.shape, expected, what)
    return result


def apply_epilogue(sums: Array, bias: Array | None, residual: Array | None, activation: Activation) -> Array:
    for addend in (bias, residual):
        if addend is not None:
            sums = sums + widened(addend)
    return activation(sums)


@dataclass(frozen=True)
class Linear(Primitive):
    """(x [..., K], weights [N, K], bias [N]?, residual [..., N]?) -> activation(x @ weights.T + bias + residual)

    With a float32 `x`, the weights may be packed_float16.
    """

    activation: Activation = NO_ACTIVATION

    def infer(self, x: Value, weights: Value, bias: Value | None, residual: Value | None) -> Type:
        expect_rank(weights, 2, "weights")
        expect_dtype(weights, (*FLOATS, dtypes.packed_float16), "weights")
        expect_dtype(x, [dtypes.float32 if weights.dtype is dtypes.packed_float16 else weights.dtype], "input")
        expect(x.rank > 0, "input: expected at least 1 axis, got none")
        same_size(x.shape[-1], weights.shape[1], "features per row")
        return check_epilogue(Type(x.dtype, (*x.shape[:-1], weights.shape[0])), bias, residual)

    def compute(self, x: Array, weights: Array, bias: Array | None, residual: Array | None) -> Array:
        if weights.dtype == dtypes.packed_float16.numpy:
            weights = weights.view(np.float16)
        rows = widened(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
        sums = (rows @ widened(weights).T).reshape(*x.shape[:-1], len(weights))
        return apply_epilogue(sums, bias, residual, self.activation)


@dataclass(frozen=True)
class MatMul(Primitive):
    """(a [..., M, K], b [..., K, N]) -> [..., M, N]. The ranks are equal, and the leading axes broadcast.

    A transposed operand comes with its last two axes swapped.
    """

    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, a: Value, b: Value) -> Type:
        expect(a.rank == b.rank >= 2, f"cannot multiply shapes {sizes.show(a.shape)} and {sizes.show(b.shape)}")
        expect_dtype(a, NUMBERS, "input")
        rows, a_depth = a.shape[-2:][:: -1 if self.transpose_a else 1]
        b_depth, columns = b.shape[-2:][:: -1 if self.transpose_b else 1]
        same_size(a_depth, b_depth, "inner size of the product")
        return Type(common_dtype(a, b), (*broadcast_shape(a.shape[:-2], b.shape[:-2]), rows, columns))

    def compute(self, a: Array, b: Array) -> Array:
        result: Array = widened(a.mT if self.transpose_a else a) @ widened(b.mT if self.transpose_b else b)
        return result
