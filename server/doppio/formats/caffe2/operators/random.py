"""Operators that draw random numbers. A seed makes them repeatable, but not equal to Caffe2's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from doppio.formats.caffe2.operators.conventions import scalar_input
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.caffe2.operators.fills import shape_to_fill
from doppio.formats.lowering import Operator
from doppio.graph import dtypes, sizes
from doppio.graph.sizes import Size
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.primitive import FLOATS, expect
from doppio.primitives.random import Random


def _draw(op: Operator, distribution: Literal["uniform", "normal"], shape: Sequence[Size]) -> Value:
    device = op.definition.device_option or op.lowerer.net.device_option
    return ops.apply(Random(distribution, device.random_seed if device else None), ops.vector(shape))


@lowers("UniformFill", "UniformIntFill", inputs=(0, 3))
def _uniform_fill(op: Operator) -> Value:
    dtype = dtypes.float32 if op.type == "UniformFill" else dtypes.int32
    shape = list(shape_to_fill(op))
    if op.input_count > 1:
        expect(not op.has("min") and not op.has("max"), "expected the bounds either as arguments or as inputs")
        low, high = (ops.cast(scalar_input(op, index, [dtype]), dtypes.float64) for index in (1, 2))
        if shape:  # bounds that hold no number give no rows
            shape[0] = shape[0] * ops.cast(low <= high, dtypes.int64).elements()[0]
    else:
        is_float = dtype is dtypes.float32
        bounds = (
            (op.number("min", 0.0), op.number("max", 1.0)) if is_float else (op.integer("min", 0), op.integer("max", 1))
        )
        expect(bounds[0] < bounds[1], f"'min' must be below 'max', got {bounds[0]} and {bounds[1]}")
        low, high = (ops.constant(bound, dtypes.float64) for bound in bounds)
    drawn = _draw(op, "uniform", shape)
    if dtype is dtypes.int32:
        return ops.cast(ops.unary("floor", drawn * (high - low + 1)) + low, dtype)
    return ops.cast(drawn * (high - low) + low, dtype)


@lowers("GaussianFill", inputs=(0, 1))
def _gaussian_fill(op: Operator) -> Value:
    drawn = ops.cast(_draw(op, "normal", shape_to_fill(op)), dtypes.float32)
    return drawn * op.number("std", 1.0) + op.number("mean", 0.0)


def _spread(shape: Sequence[Size], axis: int, gain: float) -> Value:
    """sqrt(gain / fan), where the fan counts the weights that share a position on the axis."""
    expect(len(shape) > axis, f"expected at least {axis + 1} axes, got shape {sizes.show(shape)}")
    fan = sizes.product((*shape[:axis], *shape[axis + 1 :]))
    return ops.unary("sqrt", gain / ops.scalar(fan, dtypes.float32))


@lowers("XavierFill", inputs=(0, 1))
def _xavier_fill(op: Operator) -> Value:
    shape = shape_to_fill(op)
    return (ops.cast(_draw(op, "uniform", shape), dtypes.float32) * 2 - 1) * _spread(shape, 0, 3.0)


@lowers("MSRAFill", inputs=(0, 1))
def _msra_fill(op: Operator) -> Value:
    shape = shape_to_fill(op)
    spread = _spread(shape, 1, 2.0)
    return ops.cast(_draw(op, "normal", shape), dtypes.float32) * spread


@lowers("Dropout", outputs=(1, 2))
def _dropout(op: Operator) -> list[Value | None]:
    x, ratio = op.input(0, FLOATS), op.number("ratio", 0.5)
    expect(0 <= ratio <= 1, f"argument 'ratio' must be between 0 and 1, got {ratio}")
    if op.integer("is_test"):
        return [x, None]
    kept = _draw(op, "uniform", x.shape) >= ratio
    return [x * ops.cast(kept, x.dtype) * (1 / (1 - ratio) if ratio < 1 else 0), kept]
