"""The operators with which ranking models turn lists of ids into tensors."""

from __future__ import annotations

import numpy as np

from doppio.formats.caffe2.operators.conventions import (
    LENGTHS,
    list_numbers,
    require_below,
    require_total,
    rows_or_filler,
    spans,
)
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import MANY, Operator
from doppio.graph import dtypes, sizes
from doppio.graph.sizes import Size
from doppio.primitives import ops
from doppio.primitives.features import HashIds, MergeLists
from doppio.primitives.graph import Value
from doppio.primitives.indexing import GatherElements, Nonzero, Scatter, SearchSorted
from doppio.primitives.primitive import FLOATS, INDICES, expect
from doppio.primitives.reductions import TopK


def _wide(x: Value) -> Value:
    return ops.cast(x, dtypes.int64)


@lowers("IndexHash")
def _index_hash(op: Operator) -> Value:
    return ops.apply(HashIds(op.integer("seed", 0), op.integer("modulo")), op.input(0, INDICES, usual_rank=1))


@lowers("MergeIdLists", inputs=(2, MANY), outputs=2)
def _merge_id_lists(op: Operator) -> tuple[Value, ...]:
    operands = [op.input(index, INDICES if index % 2 else LENGTHS, rank=1) for index in range(op.input_count)]
    return ops.emit(MergeLists(), *operands)


def _row_starts(lengths: Value, count: Size, width: Size) -> Value:
    """For each of the `count` listed elements, where its row starts in a flattened matrix."""
    rows = list_numbers(lengths)
    require_total(rows.shape[0], count)
    return ops.reshape(rows, (count,)) * ops.scalar(width)


@lowers("SparseToDenseMask", inputs=(3, 4), outputs=(1, 2))
def _sparse_to_dense_mask(op: Operator) -> list[Value]:
    mask = op.integer_array("mask")
    wanted, columns = np.unique(mask, return_index=True)
    expect(0 < len(wanted) == len(mask) and wanted[0] >= 0, "argument 'mask': expected distinct ids from 0 up")
    ids, default = op.input(0, INDICES, rank=1), op.input(2, usual_rank=0)
    values = op.input(1, [default.dtype], rank=default.rank + 1)
    values = ops.require_shape(values, (*ids.shape, *default.shape), "values")
    lengths = op.input(3, LENGTHS, rank=1) if op.has_input(3) else ops.vector(ids.shape)
    shape = (*lengths.shape, len(mask)) if op.has_input(3) else (len(mask),)
    count, cells = ids.shape[0], sizes.product(shape)
    row_starts = _row_starts(lengths, count, len(mask))
    _limit_invalid_ids(op, ids, lengths)

    # An id above all that are wanted is compared with the last of them.
    found = ops.apply(SearchSorted(), ops.constant(wanted[:-1]), _wide(ids))
    is_wanted = ops.equal(ops.gather(ops.constant(wanted), found), _wide(ids))
    targets = ops.where(is_wanted, row_starts + ops.gather(ops.constant(columns), found), ops.scalar(cells))
    # Each cell notes which value it takes, the default being the last. Unwanted ids go to a spare cell.
    sources = ops.apply(Scatter("replace"), ops.expand(ops.scalar(count), [cells + 1]), targets, ops.arange(count))
    sources = ops.reshape(ops.narrow(sources, 0, 0, cells), shape)
    dense = ops.gather(ops.concat([values, ops.unsqueeze(default, 0)], 0), sources)
    return [dense, sources < ops.scalar(count)] if op.flag("return_presence_mask") else [dense]


def _limit_invalid_ids(op: Operator, ids: Value, lengths: Value) -> None:
    limit = op.integer("max_skipped_indices", 50) % 2**32
    is_invalid = (ids < 0) | ops.equal(ids, np.iinfo(ids.dtype.numpy).max)
    rows = ops.gather(list_numbers(lengths), ops.apply(Nonzero(), is_invalid))
    marks = ops.apply(
        Scatter("replace"), ops.full(lengths.shape, 0, rows.dtype), rows, ops.full(rows.shape, 1, rows.dtype)
    )
    (count,) = ops.reduce("sum", marks).elements()
    ops.require(sizes.at_most(count + 1, limit), "{} rows have invalid ids; 'max_skipped_indices' is {}", count, limit)


def _listed_cells(op: Operator, width: Size) -> tuple[Size, Value]:
    """From lengths and columns: the rows of a matrix, and the flat position in it of each listed cell."""
    lengths, columns = op.input(0, LENGTHS, rank=1), op.input(1, INDICES, rank=1)
    require_below(columns, width, "an index")
    return lengths.shape[0], _row_starts(lengths, columns.shape[0], width) + _wide(columns)


@lowers("BatchSparseToDense", inputs=(3, 4))
def _batch_sparse_to_dense(op: Operator) -> Value:
    width: Size = op.integer("dense_last_dim", -1)
    if op.has_input(3):
        shown = op.input(3, rank=2).shape[1]
        width = shown if width == -1 else ops.require_size(shown, width, "columns of the last input")
    else:
        expect(sizes.at_most(1, width) == 1, f"argument 'dense_last_dim' must be positive, got {width}")
    rows, cells = _listed_cells(op, width)
    values = ops.flatten(op.input(2, FLOATS, usual_rank=1))
    blank = ops.full([rows * width], op.number("default_value", 0.0), values.dtype)
    return ops.reshape(ops.apply(Scatter("replace"), blank, cells, values), (rows, width))


@lowers("BatchDenseToSparse", inputs=3)
def _batch_dense_to_sparse(op: Operator) -> Value:
    dense = op.input(2, FLOATS, rank=2)
    rows, cells = _listed_cells(op, dense.shape[1])
    ops.require_size(dense.shape[0], rows, "rows of the dense input")
    return ops.gather(ops.flatten(dense), cells)


def _ranges(op: Operator) -> list[Value]:
    """Their starts and their lengths, each [batch, features]."""
    ranges = _wide(op.input(1, LENGTHS, rank=3))
    return [ops.squeeze(half, 2) for half in ops.split(ranges, 2, [1, 1])]


@lowers("GatherRanges", inputs=2, outputs=2)
def _gather_ranges(op: Operator) -> list[Value]:
    starts, lengths = _ranges(op)
    ops.require(sizes.at_most(1, starts.shape[1]), "each row needs at least one range")
    x = op.input(0, rank=1)
    require_below(lengths, x.shape[0] + 1, "the length of a range")
    gathered = ops.gather(x, spans(ops.flatten(starts), ops.flatten(lengths)))
    return [gathered, ops.cast(ops.reduce("sum", lengths, [1]), dtypes.int32)]


@lowers("GatherRangesToDense", inputs=(2, 3), outputs=(1, MANY))
def _gather_ranges_to_dense(op: Operator) -> list[Value]:
    widths = op.integers("lengths")
    fits = len(widths) == op.output_count and min(widths) > 0
    expect(fits, f"argument 'lengths': expected {op.output_count} positive sizes, got {list(widths)}")
    x, (starts, lengths) = op.input(0, rank=1), _ranges(op)
    ops.require_size(starts.shape[1], len(widths), "ranges in a row")
    is_whole, is_empty = ops.equal(lengths, ops.constant(widths)), ops.equal(lengths, 0)
    _limit_share(op, ~(is_whole | is_empty), "max_mismatched_ratio", 0.01, "have another length")
    _limit_share(op, is_empty, "max_empty_ratio", 1.0, "are empty")
    inside = starts <= ops.scalar(x.shape[0]) - lengths
    ops.require(inside | ~is_whole, "a range reaches beyond the {} elements of the data", x.shape[0])

    # All the features are gathered side by side, then cut apart.
    features = list_numbers(ops.constant(widths))
    positions = ops.gather(starts, features, 1) + spans(0, ops.constant(widths))
    is_real = ops.gather(is_whole, features, 1)
    outputs = ops.split(rows_or_filler(x, positions, is_real, 0), 1, widths)
    if not op.has_input(2):
        return outputs
    keys = ops.require_shape(op.input(2, [dtypes.int64], rank=1), x.shape, "keys")
    return list(map(_sorted_by, outputs, ops.split(rows_or_filler(keys, positions, is_real, 0), 1, widths)))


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
