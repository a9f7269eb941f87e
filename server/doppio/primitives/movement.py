"""Primitives that rearrange elements of any type. Sizes are 1-D int64 operands, so they can vary by request."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from doppio._errors import InvalidInput
from doppio.graph import dtypes, sizes
from doppio.graph.dtypes import Array
from doppio.graph.sizes import Size
from doppio.primitives.graph import Type, Value
from doppio.primitives.primitive import (
    Primitive,
    common_dtype,
    expect,
    expect_axis,
    expect_rank,
    same_shape,
    same_size,
)


def _target_shape(shape: Value) -> tuple[Size, ...]:
    target = shape.elements()
    if any(isinstance(size, int) and size < 0 for size in target):
        raise InvalidInput(f"a size cannot be negative, got shape {list(target)}")
    return target


@dataclass(frozen=True)
class Copy(Primitive):
    """(x) -> x, on the device of its node. On one device it costs nothing, because nobody writes to a value."""

    moved_operands = slice(1)

    def infer(self, x: Value) -> Type:
        return x.type

    def compute(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Reshape(Primitive):
    """(x, shape) -> the same elements under `shape`, which has no wildcard."""

    size_operands = (1,)
    moved_operands = slice(1)

    def infer(self, x: Value, shape: Value) -> Type:
        target = _target_shape(shape)
        wanted = sizes.product(target)
        if x.size != wanted:
            same_size(x.size, wanted, f"elements to reshape {sizes.show(x.shape)} to {sizes.show(target)}")
        return Type(x.dtype, target)

    def compute(self, x: Array, shape: Array) -> Array:
        return x.reshape(shape.tolist())


@dataclass(frozen=True)
class Transpose(Primitive):
    """(x) -> x, whose axis `axes[i]` becomes axis i."""

    axes: tuple[int, ...]
    moved_operands = slice(1)

    def infer(self, x: Value) -> Type:
        if sorted(self.axes) != list(range(x.rank)):
            raise InvalidInput(f"{list(self.axes)} is not an order of the axes of shape {sizes.show(x.shape)}")
        return Type(x.dtype, [x.shape[axis] for axis in self.axes])

    def compute(self, x: Array) -> Array:
        return x.transpose(self.axes)


@dataclass(frozen=True)
class Expand(Primitive):
    """(x, shape) -> x broadcast to exactly `shape`, which may have more axes."""

    size_operands = (1,)
    moved_operands = slice(1)

    def infer(self, x: Value, shape: Value) -> Type:
        target = _target_shape(shape)
        pairs = zip(reversed(x.shape), reversed(target), strict=False)
        clashes = any(isinstance(old, int) and isinstance(new, int) and old not in (1, new) for old, new in pairs)
        if clashes or x.rank > len(target):
            raise InvalidInput(f"cannot broadcast shape {sizes.show(x.shape)} to {sizes.show(target)}")
        return Type(x.dtype, target)

    def compute(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, shape.tolist())


@dataclass(frozen=True)
class Slice(Primitive):
    """(x, starts, counts) -> along each axis, `count` elements from `start`, a `step` apart; all must exist.

    A step may be negative. The start of an axis whose count is 0 does not matter.
    """

    steps: tuple[int, ...]
    size_operands = (1, 2)
    moved_operands = slice(1)

    def infer(self, x: Value, starts: Value, counts: Value) -> Type:
        expect_rank(x, len(self.steps), "input")
        shape = _target_shape(counts)
        for axis, (start, count, step) in enumerate(zip(starts.elements(), shape, self.steps, strict=True)):
            size = x.shape[axis]
            if isinstance(start, int) and isinstance(count, int) and isinstance(size, int) and count:
                inside = 0 <= start < size and 0 <= start + (count - 1) * step < size
                expect(inside, f"cannot take {count} elements from {start} on axis {axis}, which has {size}")
        return Type(x.dtype, shape)

    def compute(self, x: Array, starts: Array, counts: Array) -> Array:
        ranges = list(zip(starts.tolist(), counts.tolist(), self.steps, strict=True))
        onward = np.asarray(x[tuple(slice(start, None, step) for start, _, step in ranges)], x.dtype)
        return np.asarray(onward[tuple(slice(count) for _, count, _ in ranges)], x.dtype)


@dataclass(frozen=True)
class Concat(Primitive):
    """(*parts) -> the parts, end to end along `axis`."""

    axis: int
    moved_operands = slice(None)

    def infer(self, *parts: Value) -> Type:
        expect_axis(parts[0], self.axis)
        shape = list(parts[0].shape)
        for part in parts[1:]:
            if part.rank == len(shape):
                shape[self.axis] = part.shape[self.axis]
            shape = list(same_shape(part.shape, shape, f"a part to join on axis {self.axis}"))
        shape[self.axis] = sizes.total(part.shape[self.axis] for part in parts)
        return Type(common_dtype(*parts), shape)

    def compute(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True)
class Pad(Primitive):
    """(x, pads, fill?) -> x with cells added: `pads` has all the heads, then all the tails, and none is negative.

    "constant" adds the 0-d `fill`. The other modes are NumPy's, and need something on the axis to repeat.
    """

    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"
    size_operands = (1,)

    def infer(self, x: Value, pads: Value, fill: Value | None) -> Type:
        amounts = _target_shape(pads)
        expect(len(amounts) == 2 * x.rank, f"expected {2 * x.rank} pads, got {len(amounts)}")
        expect(x.dtype is not dtypes.string, "cannot pad strings")
        shape = [size + amounts[axis] + amounts[axis + x.rank] for axis, size in enumerate(x.shape)]
        for old, new in zip(x.shape, shape, strict=True):
            expect(self.mode == "constant" or old != 0 or not isinstance(new, int) or new == 0, "an axis is empty")
        return Type(common_dtype(x, fill), shape)

    def compute(self, x: Array, pads: Array, fill: Array | None) -> Array:
        if not x.ndim:
            return x
        widths = pads.reshape(2, -1).T
        if self.mode != "constant":
            return np.pad(x, widths, self.mode)
        return np.pad(x, widths, constant_values=0 if fill is None else fill)
