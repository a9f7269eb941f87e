"""Operators on strings."""

from __future__ import annotations

from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import Operator
from doppio.graph import dtypes, sizes
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.primitive import NUMBERS, expect
from doppio.primitives.strings import JoinRows, Substring


def _strings(op: Operator) -> Value:
    return op.input(0, [dtypes.string], usual_rank=1)


def _end(op: Operator, length: int, *, at_front: bool) -> Value:
    return ops.apply(Substring(None, length) if at_front or not length else Substring(-length, None), _strings(op))


@lowers("StringPrefix", "StringSuffix")
def _affix(op: Operator) -> Value:
    length = op.integer("length", 3)
    expect(length >= 0, f"argument 'length' cannot be negative, got {length}")
    return _end(op, length, at_front=op.type == "StringPrefix")


@lowers("StringStartsWith", "StringEndsWith")
def _has_affix(op: Operator) -> Value:
    at_front = op.type == "StringStartsWith"
    affix = op.string("prefix" if at_front else "suffix", b"")
    return ops.equal(_end(op, len(affix), at_front=at_front), ops.constant(affix))


@lowers("StringEquals")
def _equals(op: Operator) -> Value:
    return ops.equal(_strings(op), ops.constant(op.string("text", b"")))


@lowers("StringJoin")
def _join(op: Operator) -> Value:
    x, axis = op.input(0, (dtypes.string, dtypes.bool_, *NUMBERS), usual_rank=2), op.integer("axis", 0)
    expect(x.rank in (1, 2) and axis in (0, 1), f"cannot join along axis {axis} of shape {sizes.show(x.shape)}")
    ops.require(sizes.at_most(1, x.size), "there is nothing to join")
    return ops.apply(JoinRows(op.string("delimiter", b",")), ops.move_axis(ops.as_matrix(x, 1), axis, 0))
