"""Operators on batches of lists, which are stored end to end beside their lengths or their segment ids."""

from __future__ import annotations

import math

from doppio.formats.caffe2.operators.conventions import (
    LENGTHS,
    along,
    greatest,
    list_numbers,
    offsets_of,
    require_lengths,
    rows_of,
    spans,
)
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import Operator
from doppio.graph import dtypes
from doppio.graph.sizes import Size
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.indexing import Scatter
from doppio.primitives.primitive import INDICES, NUMBERS, expect


@lowers("LengthsRangeFill")
def _lengths_range_fill(op: Operator) -> Value:
    return ops.cast(spans(0, op.input(0, LENGTHS, rank=1)), dtypes.int32)


@lowers("LengthsToSegmentIds")
def _lengths_to_segment_ids(op: Operator) -> Value:
    return list_numbers(op.input(0, LENGTHS, rank=1), dtypes.int32)


@lowers("LengthsToRanges")
def _lengths_to_ranges(op: Operator) -> Value:
    lengths = op.input(0, LENGTHS, rank=1)
    return ops.stack([ops.cast(each, dtypes.int32) for each in (offsets_of(lengths), lengths)], 1)


def rows_or_filler(x: Value, positions: Value, is_real: Value, filler: float | bytes) -> Value:
    """The rows of x at the positions that are real, and a row of `filler` for each of the others."""
    extended = ops.concat([x, ops.full((1, *x.shape[1:]), filler, x.dtype)], 0)
    return ops.gather(extended, ops.where(is_real, positions, ops.scalar(x.shape[0])))


@lowers("PackSegments", inputs=2, outputs=(1, 2))
def _pack_segments(op: Operator) -> list[Value]:
    lengths, x = op.input(0, LENGTHS, rank=1), op.input(1, usual_rank=2)
    require_lengths(lengths, rows_of(x))
    limit = op.integer("max_length", -1)
    steps = ops.arange(greatest(lengths) if limit == -1 else limit)
    present = steps < ops.unsqueeze(ops.cast(lengths, dtypes.int64), 1)
    number = -math.inf if op.flag("pad_minf") and x.dtype is dtypes.float32 else 0
    positions = ops.unsqueeze(offsets_of(lengths), 1) + steps
    packed = rows_or_filler(x, positions, present, b"" if x.dtype is dtypes.string else number)
    return [packed, present] if op.flag("return_presence_mask") else [packed]


def sum_into(count: Size, ids: Value, x: Value) -> Value:
    """`count` rows, each the sum of the rows of x that have its number for an id."""
    return ops.apply(Scatter("add"), ops.full((count, *x.shape[1:]), 0, x.dtype), ids, x)


def _sorted_segment_count(ids: Value) -> Size:
    previous = ops.narrow(ops.pad(ids, [1], [0], -1), 0, 0, ids.shape[0])
    orderly = (ids >= 0) & (ops.equal(ids, previous) | ops.equal(ids, previous + 1))
    ops.require(orderly, "the segment ids must start at 0 and ascend without gaps")
    return greatest(ids, -1) + 1


@lowers("SortedSegmentSum", "SortedSegmentMean", "UnsortedSegmentSum", "UnsortedSegmentMean", inputs=2)
def _segment_reduce(op: Operator) -> Value:
    x, ids = op.input(0, NUMBERS, usual_rank=2), op.input(1, LENGTHS, rank=1)
    if op.type.startswith("Sorted"):
        count = _sorted_segment_count(ids)
    else:
        count = op.integer("num_segments", -1)
        count = greatest(ids, -1) + 1 if count == -1 else count
    sums = sum_into(count, ids, x)
    if not op.type.endswith("Mean"):
        return sums
    members = sum_into(count, ids, ops.full(ids.shape, 1, x.dtype))
    return sums / along(ops.maximum(members, 1), sums, 0, "segments")


@lowers("SparseToDense", inputs=(2, 3))
def _sparse_to_dense(op: Operator) -> Value:
    indices, values = op.input(0, INDICES, rank=1), op.input(1, NUMBERS, usual_rank=1)
    stated = op.integer("output_first_dim", 0)
    if stated > 0:
        expect(not op.has_input(2), "'output_first_dim' cannot be given together with a third input")
        return sum_into(stated, indices, values)
    return sum_into(rows_of(op.input(2)) if op.has_input(2) else greatest(indices, -1) + 1, indices, values)
