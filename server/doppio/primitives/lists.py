"""Primitives on batches of lists: they copy runs of rows, and spread lists over matrices."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from doppio._errors import InvalidInput
from doppio.graph.dtypes import Array
from doppio.primitives.graph import Type, Value
from doppio.primitives.indexing import check_indices, check_lengths
from doppio.primitives.primitive import (
    INDICES,
    Primitive,
    common_dtype,
    expect,
    expect_axis,
    expect_dtype,
    expect_rank,
    same_shape,
    same_size,
)


def expect_index_vector(value: Value, what: str) -> None:
    expect_dtype(value, INDICES, what)
    expect_rank(value, 1, what)


def check_total(lengths: Array, count: int, what: str) -> None:
    total = check_lengths(lengths)
    expect(total == count, f"the lengths sum to {total}, but there are {count} {what}")


def _expect_spans(x: Value, starts: Value, lengths: Value) -> None:
    expect_axis(x, 0)
    expect_index_vector(starts, "starts")
    expect_index_vector(lengths, "lengths")
    same_size(starts.shape[0], lengths.shape[0], "number of starts")


def _spanned_rows(x: Array, starts: Array, lengths: Array) -> Array:
    check_lengths(lengths)
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        expect(not length or 0 <= start <= len(x) - length, f"cannot take {length} rows from {start} of {len(x)}")
    shifts = np.repeat(starts - (np.cumsum(lengths, dtype=np.int64) - lengths), lengths)
    return np.take(x, shifts + np.arange(len(shifts)), axis=0)


@dataclass(frozen=True)
class GatherSpans(Primitive):
    """(x [R, ...], starts [N], lengths [N]) -> rows [start, start + length) of x, one span after another.

    The start of an empty span does not matter.
    """

    index_operands = (1, 2)

    def infer(self, x: Value, starts: Value, lengths: Value) -> Type:
        _expect_spans(x, starts, lengths)
        rows = None if lengths.constant is None else check_lengths(lengths.constant.array())
        return Type(x.dtype, (rows, *x.shape[1:]))

    def compute(self, x: Array, starts: Array, lengths: Array) -> Array:
        return _spanned_rows(x, starts, lengths)


@dataclass(frozen=True)
class PadSpans(Primitive):
    """(x [R, ...], starts [N], lengths [N], width, filler) -> [N, width, ...]: as GatherSpans, each span then padded.

    `width`, an int64, and `filler` are 0-d. No span is longer than the width.
    """

    index_operands = (1, 2)

    def infer(self, x: Value, starts: Value, lengths: Value, width: Value, filler: Value) -> Type:
        _expect_spans(x, starts, lengths)
        return Type(common_dtype(x, filler), (lengths.shape[0], *width.elements(), *x.shape[1:]))

    def compute(self, x: Array, starts: Array, lengths: Array, width: Array, filler: Array) -> Array:
        too_long = lengths[lengths > width]
        if too_long.size:
            raise InvalidInput(f"a list of {too_long[0]} does not fit in {width}")
        padded = np.full((len(lengths), int(width), *x.shape[1:]), filler, x.dtype)
        padded[np.arange(int(width)) < lengths[:, None]] = _spanned_rows(x, starts, lengths)
        return padded


@dataclass(frozen=True)
class SpreadLists(Primitive):
    """(lengths [B], columns [N], values [N, ...], width, default [...]) -> [B, width, ...]

    Row b starts as `default` throughout, and takes the next lengths[b] values at their columns, in order. `width` is a
    0-d int64. With `has_spare`, a column may equal it, and that value is dropped.
    """

    has_spare: bool = False
    index_operands = (0, 1)

    def infer(self, lengths: Value, columns: Value, values: Value, width: Value, default: Value) -> Type:
        expect_index_vector(lengths, "lengths")
        expect_index_vector(columns, "columns")
        shape = same_shape(values.shape, (*columns.shape, *default.shape), "values")
        return Type(common_dtype(values, default), (lengths.shape[0], *width.elements(), *shape[1:]))

    def compute(self, lengths: Array, columns: Array, values: Array, width: Array, default: Array) -> Array:
        check_total(lengths, len(columns), "indices")
        check_indices(columns, int(width) + self.has_spare)
        spread = np.full((len(lengths), int(width) + 1, *default.shape), default, values.dtype)
        spread[np.repeat(np.arange(len(lengths)), lengths), columns] = values
        return spread[:, :-1]
