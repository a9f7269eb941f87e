"""Primitives that look elements up, or put them in place. Every index is checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from doppio._errors import InvalidInput
from doppio.graph import dtypes, sizes
from doppio.graph.dtypes import Array
from doppio.primitives.elementwise import widened
from doppio.primitives.graph import Type, Value
from doppio.primitives.primitive import (
    INDICES,
    NUMBERS,
    Primitive,
    common_dtype,
    expect,
    expect_axis,
    expect_dtype,
    expect_rank,
    same_shape,
    same_size,
)


def check_indices(indices: Array, size: int, *, wraps: bool = False) -> None:
    lowest = -size if wraps else 0
    outside = np.flatnonzero((indices < lowest) | (indices >= size))
    if outside.size:
        position = outside[0]
        raise InvalidInput(f"index {indices.flat[position]} at position {position} is out of range [{lowest}, {size})")


def check_lengths(lengths: Array) -> int:
    """Their sum."""
    negative = np.flatnonzero(lengths < 0)
    if negative.size:
        raise InvalidInput(f"length {lengths[negative[0]]} at position {negative[0]} is negative")
    return int(sum(lengths.tolist()))


@dataclass(frozen=True)
class Gather(Primitive):
    """(x, indices) -> x with `axis` replaced by the axes of `indices`. If `wraps`, -1 is the last element."""

    axis: int = 0
    wraps: bool = False
    index_operands = (1,)
    moved_operands = slice(1)

    def infer(self, x: Value, indices: Value) -> Type:
        expect_axis(x, self.axis)
        expect_dtype(indices, INDICES, "indices")
        return Type(x.dtype, (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))

    def compute(self, x: Array, indices: Array) -> Array:
        check_indices(indices, x.shape[self.axis], wraps=self.wraps)
        return np.asarray(np.take(x, indices, self.axis), x.dtype)


@dataclass(frozen=True)
class GatherElements(Primitive):
    """(x, indices) -> for each element of `indices`, that of x at its place, but at its value along `axis`.

    The two agree in size on the other axes.
    """

    axis: int
    wraps: bool = False
    index_operands = (1,)

    def infer(self, x: Value, indices: Value) -> Type:
        expect_axis(x, self.axis)
        expect_dtype(indices, INDICES, "indices")
        expect_rank(indices, x.rank, "indices")
        expected = [indices.shape[axis] if axis == self.axis else size for axis, size in enumerate(x.shape)]
        return Type(x.dtype, same_shape(indices.shape, expected, "indices"))

    def compute(self, x: Array, indices: Array) -> Array:
        check_indices(indices, x.shape[self.axis], wraps=self.wraps)
        return np.take_along_axis(x, indices, self.axis)


_COMBINERS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class Scatter(Primitive):
    """(x [R, ...], indices [N], updates [N, ...]) -> x with updates[i] combined into row indices[i], in order."""

    combine: Literal["replace", "add", "multiply", "max", "min"] = "add"
    index_operands = (1,)

    def infer(self, x: Value, indices: Value, updates: Value) -> Type:
        expect_axis(x, 0)
        expect_dtype(indices, INDICES, "indices")
        expect_rank(indices, 1, "indices")
        if self.combine != "replace":
            expect_dtype(x, NUMBERS, "input")
        same_shape(updates.shape, (*indices.shape, *x.shape[1:]), "values to put at the indices")
        return Type(common_dtype(x, updates), x.shape)

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        check_indices(indices, len(x))
        result = widened(x).copy()
        if self.combine == "replace":
            result[indices] = widened(updates)
        else:
            _COMBINERS[self.combine].at(result, indices, widened(updates))
        return result


@dataclass(frozen=True)
class Repeat(Primitive):
    """(x [N, ...], lengths [N]) -> each row of x as many times as its length says."""

    index_operands = (1,)

    def infer(self, x: Value, lengths: Value) -> Type:
        expect_axis(x, 0)
        expect_dtype(lengths, INDICES, "lengths")
        expect_rank(lengths, 1, "lengths")
        same_size(lengths.shape[0], x.shape[0], "number of lengths")
        rows = None if lengths.constant is None else check_lengths(lengths.constant.array())
        return Type(x.dtype, (rows, *x.shape[1:]))

    def compute(self, x: Array, lengths: Array) -> Array:
        return np.repeat(x, lengths, axis=0)


@dataclass(frozen=True)
class Nonzero(Primitive):
    """(mask [N]) -> the int64 positions, ascending, at which the bool `mask` is true."""

    def infer(self, mask: Value) -> Type:
        expect_dtype(mask, [dtypes.bool_], "mask")
        expect_rank(mask, 1, "mask")
        return Type(dtypes.int64, (None,))

    def compute(self, mask: Array) -> Array:
        return np.flatnonzero(mask)


@dataclass(frozen=True)
class SearchSorted(Primitive):
    """(boundaries [N], x) -> for each element of x, how many of the ascending boundaries are below it, as int64.

    With `inclusive`, those equal to it count too. NaN is below every boundary.
    """

    inclusive: bool = False

    def infer(self, boundaries: Value, x: Value) -> Type:
        expect(boundaries.rank == 1, f"boundaries: expected 1 axis, got shape {sizes.show(boundaries.shape)}")
        expect_dtype(x, NUMBERS, "input")
        common_dtype(boundaries, x)
        return Type(dtypes.int64, x.shape)

    def compute(self, boundaries: Array, x: Array) -> Array:
        counts = np.searchsorted(widened(boundaries), widened(x), "right" if self.inclusive else "left")
        return np.where(x != x, 0, counts)
