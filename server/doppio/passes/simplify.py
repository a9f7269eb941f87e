"""Removes moves that leave every element where it was."""

from __future__ import annotations

from doppio.graph.sizes import never_negative
from doppio.passes.rewriting import Operands, Rewriter
from doppio.primitives import ops
from doppio.primitives.elementwise import Activate
from doppio.primitives.graph import Value
from doppio.primitives.movement import Copy, Expand, Reshape, Transpose
from doppio.primitives.primitive import Primitive


def drop_idle_moves(rewriter: Rewriter, primitive: Primitive, operands: Operands) -> Value | None:
    match primitive, operands:
        case Copy(), [Value() as x] if x.device == rewriter.device:
            return x
        case Reshape() | Expand(), [Value() as x, Value() as shape] if shape.elements() == x.shape:
            return x
        case Reshape(), [Value() as x, Value() as shape] if source := _before_reshape(x):
            return ops.apply(primitive, source, shape)
        case Transpose(axes), [Value() as x] if (moved := [a for a in axes if x.shape[a] != 1]) == sorted(moved):
            return ops.reshape(x, [x.shape[axis] for axis in axes])
        case Activate(), [Value() as x] if source := _before_reshape(x):  # nearer to a product that can absorb it
            return ops.reshape(ops.apply(primitive, source), x.shape)
    return None


def _before_reshape(x: Value) -> Value | None:
    """Unless that Reshape could fail, in which case it has to stay."""
    if x.producer is None or not isinstance(x.producer.primitive, Reshape):
        return None
    source = x.producer.present_operands()[0]
    return source if source.size == x.size and all(map(never_negative, x.shape)) else None
