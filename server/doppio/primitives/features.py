"""Primitives for the input features of ranking models."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from doppio.graph import dtypes
from doppio.graph.dtypes import Array
from doppio.primitives.graph import Type, Value
from doppio.primitives.lists import check_total, expect_index_vector
from doppio.primitives.primitive import (
    INDICES,
    Primitive,
    common_dtype,
    expect,
    expect_dtype,
    expect_rank,
    same_size,
)


@dataclass(frozen=True)
class HashIds(Primitive):
    """(ids) -> Caffe2's hash of each, in [0, modulo).

    It starts from seed * 0xDEADBEEF and takes hash * 65537 + byte for each signed byte of the id, the lowest first.
    That wraps in the ids' type, so int32 and int64 give different results.
    """

    seed: int
    modulo: int

    def infer(self, ids: Value) -> Type:
        expect_dtype(ids, INDICES, "ids")
        fits = 0 < self.modulo <= np.iinfo(ids.dtype.numpy).max
        expect(fits, f"the modulo must be a positive {ids.dtype}, got {self.modulo}")
        return ids.type

    def compute(self, ids: Array) -> Array:
        hashes = np.full(ids.size, self.seed * 0xDEADBEEF % 2**64, np.uint64).astype(ids.dtype)
        for column in ids.ravel().view(np.int8).reshape(ids.size, ids.itemsize).T:
            hashes = hashes * 65537 + column
        return np.reshape(hashes % self.modulo, ids.shape)


@dataclass(frozen=True)
class MergeLists(Primitive):
    """(lengths [B], ids, lengths [B], ids, ...) -> int32 lengths [B] and ids: each row's distinct ids, ascending."""

    def infer(self, *operands: Value) -> tuple[Type, Type]:
        expect(len(operands) % 2 == 0, f"expected pairs of lengths and ids, got {len(operands)} inputs")
        rows = operands[0].shape[0] if operands[0].rank else 0
        for lengths, ids in zip(operands[::2], operands[1::2], strict=True):
            expect_index_vector(lengths, "lengths")
            expect_index_vector(ids, "ids")
            rows = same_size(lengths.shape[0], rows, "number of lengths")
        return Type(dtypes.int32, (rows,)), Type(common_dtype(*operands[1::2]), (None,))

    def compute(self, *operands: Array) -> tuple[Array, Array]:
        count = len(operands[0])
        for lengths, ids in zip(operands[::2], operands[1::2], strict=True):
            check_total(lengths, len(ids), "ids")
        rows = np.concatenate([np.repeat(np.arange(count), lengths) for lengths in operands[::2]])
        rows, ids = np.unique(np.stack([rows, np.concatenate(operands[1::2])]), axis=1)
        return np.bincount(rows, minlength=count), ids


@dataclass(frozen=True)
class SearchColumns(Primitive):
    """(x [N, D], lengths [D], boundaries) -> int64 [N, D]: how many of its column's boundaries are below each element.

    Column d has the next lengths[d] boundaries, which must ascend. With `inclusive` it counts those that are not above
    the element; so NaN gives either none or all. The floats are float32.
    """

    inclusive: bool = False
    index_operands = (1,)

    def infer(self, x: Value, lengths: Value, boundaries: Value) -> Type:
        expect_index_vector(lengths, "lengths")
        for operand, rank, what in ((x, 2, "input"), (boundaries, 1, "boundaries")):
            expect_dtype(operand, [dtypes.float32], what)
            expect_rank(operand, rank, what)
        return Type(dtypes.int64, (x.shape[0], same_size(x.shape[1], lengths.shape[0], "number of columns")))

    def compute(self, x: Array, lengths: Array, boundaries: Array) -> Array:
        check_total(lengths, len(boundaries), "boundaries")
        counts = np.empty(x.shape, np.int64)
        for column, own in enumerate(np.split(boundaries, np.cumsum(lengths))[:-1]):
            expect(bool((own[:-1] <= own[1:]).all()), f"the boundaries of column {column} do not ascend")
            elements = x[:, column, None]
            counts[:, column] = (~(elements < own) if self.inclusive else own < elements).sum(1)
        return counts
