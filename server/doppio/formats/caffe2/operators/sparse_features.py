"""The operators with which ranking models turn lists of ids into tensors."""

from __future__ import annotations

import numpy as np

from doppio.formats.caffe2.operators.conventions import (
    LENGTHS,
    gather_spans,
    list_numbers,
    pad_spans,
    require_below,
    require_total,
)
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import MANY, Operator
from doppio.graph import dtypes, sizes
from doppio.graph.dtypes import Array
from doppio.graph.sizes import Size
from doppio.primitives import ops
from doppio.primitives.features import HashIds, MergeLists
from doppio.primitives.graph import Value
from doppio.primitives.indexing import GatherElements, Nonzero, Scatter, SearchSorted
from doppio.primitives.lists import SpreadLists
from doppio.primitives.primitive import FLOATS, INDICES, expect
from doppio.primitives.reductions import CumSum, TopK

_LARGEST_TABLE = 2**17  # a mask of smaller ids is looked up, not searched


def _wide(x: Value) -> Value:
    return ops.cast(x, dtypes.int64)


@lowers("IndexHash")
def _index_hash(op: Operator) -> Value:
    return ops.apply(HashIds(op.integer("seed", 0), op.integer("modulo")), op.input(0, INDICES, usual_rank=1))


@lowers("MergeIdLists", inputs=(2, MANY), outputs=2)
def _merge_id_lists(op: Operator) -> tuple[Value, ...]:
    operands = [op.input(index, INDICES if index % 2 else LENGTHS, rank=1) for index in range(op.input_count)]
    return ops.emit(MergeLists(), *operands)


@lowers("DenseVectorToIdList", outputs=2)
def _dense_vector_to_id_list(op: Operator) -> list[Value]:
    is_set = op.input(0, FLOATS, rank=2) > 0
    ids = ops.apply(Nonzero(), ops.flatten(is_set)) % ops.scalar(sizes.maximum(is_set.shape[1], 1))
    return [ops.reduce("sum", ops.cast(is_set, dtypes.int32), [1]), ops.cast(ids, dtypes.int32)]


def _places_in(mask: Array, ids: Value) -> Value:
    """The position of each id in the mask, or the mask's size for one that it lacks."""
    wanted, places = np.unique(mask, return_index=True)
    expect(0 < len(wanted) == len(mask) and wanted[0] >= 0, "argument 'mask': expected distinct ids from 0 up")
    if wanted[-1] < _LARGEST_TABLE:
        table = np.full(wanted[-1] + 2, len(mask))  # the last entry serves the ids beyond either end
        table[wanted] = places
        return ops.gather(ops.constant(table), ops.minimum(ops.maximum(ids, -1), len(table) - 1), wraps=True)
    # An id above all that are wanted is compared with the last of them.
    found = ops.apply(SearchSorted(), ops.constant(wanted[:-1]), _wide(ids))
    is_wanted = ops.equal(ops.gather(ops.constant(wanted), found), _wide(ids))
    return ops.where(is_wanted, ops.gather(ops.constant(places), found), len(mask))


@lowers("SparseToDenseMask", inputs=(3, 4), outputs=(1, 2))
def _sparse_to_dense_mask(op: Operator) -> list[Value]:
    ids, default, mask = op.input(0, INDICES, rank=1), op.input(2, usual_rank=0), op.integer_array("mask")
    lengths = op.input(3, LENGTHS, rank=1) if op.has_input(3) else ops.vector(ids.shape)
    columns = _places_in(mask, ids)
    fills = [(op.input(1, [default.dtype], rank=default.rank + 1), default)]
    if op.flag("return_presence_mask"):
        fills.append((ops.full(ids.shape, True, dtypes.bool_), ops.constant(False)))
    outputs = [
        ops.apply(SpreadLists(has_spare=True), lengths, columns, values, ops.scalar(len(mask)), blank)
        for values, blank in fills
    ]
    _limit_invalid_ids(op, ids, lengths)
    return outputs if op.has_input(3) else [ops.squeeze(output, 0) for output in outputs]


def _limit_invalid_ids(op: Operator, ids: Value, lengths: Value) -> None:
    limit = op.integer("max_skipped_indices", 50) % 2**32
    is_invalid = (ids < 0) | ops.equal(ids, np.iinfo(ids.dtype.numpy).max)
    ends = ops.apply(CumSum(0), _wide(lengths))
    rows = ops.apply(SearchSorted(inclusive=True), ends, ops.apply(Nonzero(), is_invalid))
    marks = ops.apply(
        Scatter("replace"), ops.full(lengths.shape, 0, rows.dtype), rows, ops.full(rows.shape, 1, rows.dtype)
    )
    (count,) = ops.reduce("sum", marks).elements()
    ops.require(sizes.at_most(count + 1, limit), "{} rows have invalid ids; 'max_skipped_indices' is {}", count, limit)


@lowers("BatchSparseToDense", inputs=(3, 4))
def _batch_sparse_to_dense(op: Operator) -> Value:
    width: Size = op.integer("dense_last_dim", -1)
    if op.has_input(3):
        shown = op.input(3, rank=2).shape[1]
        width = shown if width == -1 else ops.require_size(shown, width, "columns of the last input")
    else:
        expect(sizes.at_most(1, width) == 1, f"argument 'dense_last_dim' must be positive, got {width}")
    lengths, columns = op.input(0, LENGTHS, rank=1), op.input(1, INDICES, rank=1)
    values = ops.flatten(op.input(2, FLOATS, usual_rank=1))
    default = ops.constant(op.number("default_value", 0.0), values.dtype)
    return ops.apply(SpreadLists(), lengths, columns, values, ops.scalar(width), default)


@lowers("BatchDenseToSparse", inputs=3)
def _batch_dense_to_sparse(op: Operator) -> Value:
    lengths, columns, dense = op.input(0, LENGTHS, rank=1), op.input(1, INDICES, rank=1), op.input(2, FLOATS, rank=2)
    ops.require_size(dense.shape[0], lengths.shape[0], "rows of the dense input")
    require_below(columns, dense.shape[1], "an index")
    rows = list_numbers(lengths)
    require_total(rows.shape[0], columns.shape[0])
    return ops.gather(
        ops.flatten(dense), ops.reshape(rows, columns.shape) * ops.scalar(dense.shape[1]) + _wide(columns)
    )


def _unstacked(x: Value, count: int) -> list[Value]:
    return [ops.squeeze(part, 0) for part in ops.split(x, 0, [1] * count)]


def _ranges(op: Operator) -> list[Value]:
    """Their starts and their lengths, each [batch, features]."""
    return _unstacked(ops.move_axis(op.input(1, LENGTHS, rank=3), 2, 0), 2)


@lowers("GatherRanges", inputs=2, outputs=2)
def _gather_ranges(op: Operator) -> list[Value]:
    starts, lengths = _ranges(op)
    ops.require(sizes.at_most(1, starts.shape[1]), "each row needs at least one range")
    gathered = gather_spans(op.input(0, rank=1), ops.flatten(starts), ops.flatten(lengths))
    return [gathered, ops.cast(ops.reduce("sum", lengths, [1]), dtypes.int32)]


@lowers("GatherRangesToDense", inputs=(2, 3), outputs=(1, MANY))
def _gather_ranges_to_dense(op: Operator) -> list[Value]:
    widths = op.integers("lengths")
    fits = len(widths) == op.output_count and min(widths) > 0
    expect(fits, f"argument 'lengths': expected {op.output_count} positive sizes, got {list(widths)}")
    x, (starts, lengths) = op.input(0, rank=1), _ranges(op)
    ops.require_size(starts.shape[1], len(widths), "ranges in a row")
    is_whole, is_empty = ops.equal(lengths, ops.constant(widths, lengths.dtype)), ops.equal(lengths, 0)
    _limit_share(op, ~(is_whole | is_empty), "max_mismatched_ratio", 0.01, "have another length")
    _limit_share(op, is_empty, "max_empty_ratio", 1.0, "are empty")
    columns = (
        _unstacked(ops.transpose(each, (1, 0)), len(widths)) for each in (starts, ops.where(is_whole, lengths, 0))
    )
    spans = list(zip(*columns, widths, strict=True))
    outputs = [pad_spans(x, *span) for span in spans]
    if not op.has_input(2):
        return outputs
    keys = op.input(2, [dtypes.int64], rank=1)
    return [_sorted_by(output, pad_spans(keys, *span)) for output, span in zip(outputs, spans, strict=True)]


def _limit_share(op: Operator, flags: Value, argument: str, default: float, fault: str) -> None:
    ratio, least = op.number(argument, default), op.integer("min_observation", 10_000)
    expect(least > 0, f"argument 'min_observation' must be positive, got {least}")
    if ratio < 1:
        allowed = ops.scalar(sizes.maximum(flags.shape[0], least), dtypes.float32) * ratio
        counts = ops.reduce("sum", ops.cast(flags, dtypes.float32), [0])
        ops.require(counts <= allowed, f"more ranges of a feature {fault} than '{argument}' allows")


def _sorted_by(x: Value, keys: Value) -> Value:
    _, order = ops.emit(TopK(1, largest=False), keys, ops.scalar(keys.shape[1]))
    return ops.apply(GatherElements(1), x, order)
