"""Operators that pick elements by index, mask or value."""

from __future__ import annotations

import math
import operator
from itertools import pairwise

import numpy as np

from doppio.formats.caffe2.operators.conventions import (
    LENGTHS,
    dtype_argument,
    rank_having,
    require_below,
    rows_of,
    scalar_input,
)
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import Operator
from doppio.graph import dtypes, sizes
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.indexing import GatherElements, Nonzero, Scatter, SearchSorted
from doppio.primitives.primitive import FLOATS, INDICES, expect


def _gather(op: Operator, axis: int, *, wraps: bool) -> Value:
    x = op.input(0, usual_rank=rank_having(axis))
    matches_outer = op.flag("match_outer") and axis > 0
    indices = op.input(1, INDICES, usual_rank=axis + 1 if matches_outer else 1)
    if not matches_outer:
        return ops.gather(x, indices, axis, wraps=wraps)
    outer, inner = x.shape[: ops.axis_index(axis, x.rank)], x.shape[axis + 1 :]
    indices = ops.require_shape(indices, (*outer, *indices.shape[axis:]), "indices")
    rows, picks, width = sizes.product(outer), sizes.product(indices.shape[axis:]), sizes.product(inner)
    spread = ops.expand(ops.reshape(indices, (rows, picks, 1)), (rows, picks, width))
    picked = ops.apply(GatherElements(1, wraps), ops.reshape(x, (rows, x.shape[axis], width)), spread)
    return ops.reshape(picked, (*indices.shape, *inner))


@lowers("Gather", inputs=2)
def _gather_on_any_axis(op: Operator) -> Value:
    op.ignore("dense_gradient")
    axis = op.integer("axis", 0)
    return _gather(op, axis, wraps=op.flag("wrap_indices", axis == 0))


@lowers("BatchGather", inputs=2)
def _batch_gather(op: Operator) -> Value:
    return _gather(op, 1, wraps=False)


@lowers("OneHot", inputs=2)
def _one_hot(op: Operator) -> Value:
    indices = op.input(0, [dtypes.int64], rank=1)
    (width,) = scalar_input(op, 1, [dtypes.int64]).elements()
    require_below(indices, width, "an index")
    return ops.cast(ops.equal(ops.unsqueeze(indices, 1), ops.arange(width)), dtypes.float32)


@lowers("Bucketize")
def _bucketize(op: Operator) -> Value:
    x, boundaries = op.input(0, FLOATS), op.numbers("boundaries", np.empty(0, np.float32))
    expect(bool((boundaries[:-1] <= boundaries[1:]).all()), "argument 'boundaries' must ascend")
    return ops.cast(ops.apply(SearchSorted(), ops.constant(boundaries, x.dtype), x), dtypes.int32)


@lowers("BooleanMask", inputs=2, outputs=(1, 2))
def _boolean_mask(op: Operator) -> list[Value]:
    x, mask = op.input(0, usual_rank=1), op.input(1, [dtypes.bool_], rank=1)
    ops.require_size(mask.shape[0], rows_of(x), "size of the mask")
    positions = ops.apply(Nonzero(), mask)
    return [ops.gather(x, positions), positions]


@lowers("ScatterAssign", inputs=3)
def _scatter_assign(op: Operator) -> Value:
    x, indices = op.input(0, usual_rank=2), ops.flatten(op.input(1, INDICES, usual_rank=1))
    rows = ops.reshape(op.input(2, [x.dtype], usual_rank=x.rank), (*indices.shape, *x.shape[1:]))
    return ops.apply(Scatter("replace"), x, indices, rows)


@lowers("IsMemberOf")
def _is_member_of(op: Operator) -> Value:
    dtype = dtype_argument(op, "dtype", dtypes.int32)
    if dtype is dtypes.string:
        members = ops.constant(np.array(op.strings("value", list[bytes]()), object))
        return ops.reduce("max", ops.equal(ops.unsqueeze(op.input(0, [dtype]), -1), members), [-1])
    x = op.input(0, (dtype, *INDICES, dtypes.bool_) if op.has("dtype") else (*INDICES, dtypes.bool_))
    x, members = ops.cast(x, dtypes.int64), ops.constant(np.unique(op.integer_array("value")))
    return ops.apply(SearchSorted(), members, x) < ops.apply(SearchSorted(inclusive=True), members, x)


_TRIANGLES = {"upper": operator.gt, "lower": operator.lt, "upperdiag": operator.ge, "lowerdiag": operator.le}


@lowers("SequenceMask", inputs=(1, 2))
def _sequence_mask(op: Operator) -> Value:
    mode = op.text("mode", among=("sequence", "window", *_TRIANGLES))
    x = op.input(0, FLOATS, usual_rank=2)
    axis = ops.axis_index(op.integer("axis", 1), x.rank)
    start = ops.axis_index(op.integer("batch"), x.rank) + 1 if op.has("batch") else 0
    end = ops.axis_index(op.integer("repeat_from_axis"), x.rank) if op.has("repeat_from_axis") else x.rank
    expect(start <= axis <= end, "expected 'batch', 'axis' and 'repeat_from_axis' in that order")
    expect(end == x.rank or (mode == "sequence" and not start), "'repeat_from_axis' is only for unbatched sequences")
    batch, rows, width, rest = (sizes.product(x.shape[a:b]) for a, b in pairwise((0, start, axis, end, x.rank)))
    columns = ops.arange(width)
    if mode in _TRIANGLES:
        hidden = _TRIANGLES[mode](columns, ops.unsqueeze(ops.arange(rows), 1))
    else:
        marks = ops.reshape(ops.cast(op.input(1, LENGTHS, usual_rank=1), dtypes.int64), (rows, 1))
        hidden = (
            columns >= marks if mode == "sequence" else ops.unary("abs", columns - marks) > op.integer("radius", 10)
        )
    filler = op.number("fill_val", -math.inf)
    masked = ops.where(
        ops.unsqueeze(hidden, 2), 0 if op.flag("grad") else filler, ops.reshape(x, (batch, rows, width, rest))
    )
    return ops.reshape(masked, x.shape)
