"""Pooled lookups in embedding tables, and tables quantised row by row."""

from __future__ import annotations

from typing import Literal

from doppio.formats.caffe2.operators.conventions import LENGTHS, rows_of
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import Operator
from doppio.graph import dtypes
from doppio.primitives import ops
from doppio.primitives.embeddings import Bits, DequantizeRows, EmbeddingBag, QuantizeRows
from doppio.primitives.graph import Value
from doppio.primitives.primitive import FLOATS, INDICES, NUMBERS

_FUSED = ("Fused8BitRowwise", "Fused4BitRowwise")


def _bits(op: Operator) -> Bits | None:
    return 8 if "Fused8Bit" in op.type else 4 if "Fused4Bit" in op.type else None


def _pooling(op: Operator) -> Literal["sum", "mean", "max"]:
    return "mean" if "Mean" in op.type else "max" if "Max" in op.type else "sum"


def _table(op: Operator) -> Value:
    table = op.input(0, [dtypes.uint8], rank=2) if _bits(op) else op.input(0, NUMBERS, usual_rank=2)
    rows_of(table)
    return table


def _weights(op: Operator) -> Value | None:
    op.ignore("grad_on_weights")
    return op.input(1, FLOATS, rank=1) if "Weighted" in op.type else None


def pool(op: Operator, table: Value, indices: Value | None, lengths: Value, weights: Value | None) -> Value:
    """Pools the rows of a table of any rank, as the operator's name says."""
    bags = ops.apply(EmbeddingBag(_pooling(op), _bits(op)), ops.as_matrix(table, 1), indices, lengths, weights)
    return bags if table.rank == 2 else ops.reshape(bags, (bags.shape[0], *table.shape[1:]))


@lowers(*(f"SparseLengths{pooling}{rows}" for pooling in ("Sum", "Mean") for rows in ("", *_FUSED)), inputs=3)
@lowers(*(f"SparseLengthsWeightedSum{rows}" for rows in ("", *_FUSED)), "SparseLengthsWeightedMean", inputs=4)
def _sparse_lengths(op: Operator) -> Value:
    table, weights, last = _table(op), _weights(op), op.input_count - 1
    return pool(op, table, op.input(last - 1, INDICES, rank=1), op.input(last, LENGTHS, rank=1), weights)


@lowers("LengthsSum", "LengthsMean", "LengthsMax", inputs=2)
@lowers("LengthsWeightedSum", inputs=3)
def _lengths(op: Operator) -> Value:
    table, weights = _table(op), _weights(op)
    return pool(op, table, None, op.input(op.input_count - 1, LENGTHS, rank=1), weights)


def _by_rows(primitive: QuantizeRows | DequantizeRows, x: Value) -> Value:
    rows = ops.apply(primitive, ops.as_matrix(x, ops.axis_index(-1, x.rank)))
    return ops.reshape(rows, (*x.shape[:-1], rows.shape[1]))


@lowers(*(f"FloatTo{rows}Quantized" for rows in _FUSED))
def _quantize(op: Operator) -> Value:
    return _by_rows(QuantizeRows(_bits(op) or 8), op.input(0, [dtypes.float32], usual_rank=2))


@lowers(*(f"{rows}QuantizedToFloat" for rows in _FUSED))
def _dequantize(op: Operator) -> Value:
    return _by_rows(DequantizeRows(_bits(op) or 8), op.input(0, [dtypes.uint8], usual_rank=2))
