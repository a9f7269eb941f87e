"""Pooled lookups in embedding tables, and tables quantised row by row."""

from __future__ import annotations

from typing import Literal

from doppio.formats.caffe2.operators.conventions import LENGTHS, leading_rows, rows_of
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import Operator
from doppio.graph import dtypes
from doppio.graph.dtypes import DType
from doppio.primitives import ops
from doppio.primitives.embeddings import Bits, DequantizeRows, EmbeddingBag, GatherAndFuseRows, QuantizeRows
from doppio.primitives.graph import Value
from doppio.primitives.primitive import FLOATS, INDICES, NUMBERS

_FUSED = ("Fused8BitRowwise", "Fused4BitRowwise")
_JUST_UNDER_HALF = 0.49999997  # added before truncating, it rounds a float32 tie up and nothing else wrongly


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


def _pool(op: Operator, table: Value, indices: Value | None, lengths: Value, weights: Value | None) -> Value:
    """Pools the rows of a table of any rank, as the operator's name says."""
    bags = ops.apply(EmbeddingBag(_pooling(op), _bits(op)), ops.as_matrix(table, 1), indices, lengths, weights)
    return bags if table.rank == 2 else ops.reshape(bags, (bags.shape[0], *table.shape[1:]))


@lowers(*(f"SparseLengths{pooling}{rows}" for pooling in ("Sum", "Mean") for rows in ("", *_FUSED)), inputs=3)
@lowers(*(f"SparseLengthsWeightedSum{rows}" for rows in ("", *_FUSED)), "SparseLengthsPositionalWeightedSum", inputs=4)
def _sparse_lengths(op: Operator) -> Value:
    table, weights, last = _table(op), _weights(op), op.input_count - 1
    indices, lengths = op.input(last - 1, INDICES, rank=1), op.input(last, LENGTHS, rank=1)
    if weights is not None and "Positional" in op.type:
        weights = leading_rows(weights, lengths)
    return _pool(op, table, indices, lengths, weights)


@lowers("LengthsSum", "LengthsMean", "LengthsMax", inputs=2)
@lowers("LengthsWeightedSum", inputs=3)
def _lengths(op: Operator) -> Value:
    table, weights = _table(op), _weights(op)
    return _pool(op, table, None, op.input(op.input_count - 1, LENGTHS, rank=1), weights)


def _float_type(op: Operator) -> DType:
    return dtypes.float16 if "Half" in op.type else dtypes.float32


def _by_rows(primitive: QuantizeRows | DequantizeRows, x: Value) -> Value:
    rows = ops.apply(primitive, ops.as_matrix(x, ops.axis_index(-1, x.rank)))
    return ops.reshape(rows, (*x.shape[:-1], rows.shape[1]))


@lowers(*(f"FloatTo{rows}Quantized" for rows in _FUSED))
@lowers("HalfFloatToFused8BitRowwiseQuantized", "HalfToFused4BitRowwiseQuantized")
def _quantize(op: Operator) -> Value:
    x = op.input(0, [_float_type(op)], usual_rank=2)
    return _by_rows(QuantizeRows(_bits(op) or 8), ops.cast(x, dtypes.float32))


@lowers(*(f"{rows}QuantizedToFloat" for rows in _FUSED))
@lowers("Fused8BitRowwiseQuantizedToHalfFloat", "Fused4BitRowwiseQuantizedToHalf")
def _dequantize(op: Operator) -> Value:
    table = op.input(0, [dtypes.uint8], usual_rank=2)
    return ops.cast(_by_rows(DequantizeRows(_bits(op) or 8), table), _float_type(op))


@lowers("GatherFused8BitRowwise", inputs=2)
def _gather_quantized(op: Operator) -> Value:
    return ops.apply(DequantizeRows(8), ops.gather(_table(op), op.input(1, INDICES, rank=1)))


# An older format holds the codes in one tensor, and each row's scale and minimum in another.


def _codes_and_ranges(op: Operator) -> tuple[Value, Value]:
    codes = op.input(0, [dtypes.uint8], usual_rank=2)
    ranges = op.input(op.input_count - 1, [dtypes.float32], rank=2)
    return codes, ops.require_shape(ranges, (rows_of(codes), 2), "scales and minimums")


@lowers("SparseLengthsSum8BitsRowwise", "SparseLengthsMean8BitsRowwise", inputs=4)
@lowers("SparseLengthsWeightedSum8BitsRowwise", "SparseLengthsWeightedMean8BitsRowwise", inputs=5)
def _sparse_lengths_of_codes(op: Operator) -> Value:
    indices, lengths = op.input(op.input_count - 3, INDICES, rank=1), op.input(op.input_count - 2, LENGTHS, rank=1)
    codes, ranges = _codes_and_ranges(op)
    rows = ops.apply(GatherAndFuseRows(), ops.as_matrix(codes, 1), ranges, indices)
    bags = ops.apply(EmbeddingBag(_pooling(op), 8), rows, None, lengths, _weights(op))
    return ops.reshape(bags, (bags.shape[0], *codes.shape[1:]))


@lowers("Rowwise8BitQuantizedToFloat", inputs=2)
def _decode_table(op: Operator) -> Value:
    codes, ranges = _codes_and_ranges(op)
    scale, minimum = ops.split(ranges, 1, [1, 1])
    return ops.reshape(ops.cast(ops.as_matrix(codes, 1), dtypes.float32) * scale + minimum, codes.shape)


@lowers("FloatToRowwiseQuantized8Bits", outputs=2)
def _encode_table(op: Operator) -> list[Value]:
    x = op.input(0, [dtypes.float32], usual_rank=2)
    rows = ops.as_matrix(x, 1)
    minimum = ops.reduce("min", rows, [1], keep=True)
    spread = ops.reduce("max", rows, [1], keep=True) - minimum
    scale = ops.where(spread < 1e-10, 1, spread / 255)
    codes = ops.cast((rows - minimum) * (1 / scale) + _JUST_UNDER_HALF, dtypes.uint8)
    return [ops.reshape(codes, x.shape), ops.concat([scale, minimum], 1)]
