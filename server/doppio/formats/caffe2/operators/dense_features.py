"""The operators with which ranking models bucket, encode and calibrate columns of numbers."""

from __future__ import annotations

from doppio.formats.caffe2.operators.conventions import LENGTHS, along, list_numbers, offsets_of, require_total
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import Operator
from doppio.graph import dtypes, sizes
from doppio.primitives import ops
from doppio.primitives.features import SearchColumns
from doppio.primitives.graph import Value
from doppio.primitives.lists import SpreadLists
from doppio.primitives.primitive import FLOATS, INDICES, expect

_FLOAT = (dtypes.float32,)


@lowers("BatchOneHot", inputs=3)
def _batch_one_hot(op: Operator) -> Value:
    values = ops.flatten(op.input(2, INDICES, usual_rank=1))
    x, lengths = op.input(0, [values.dtype], rank=2), ops.flatten(op.input(1, LENGTHS, usual_rank=1))
    ops.require_size(x.shape[1], lengths.shape[0], "number of columns")
    columns = list_numbers(lengths)
    require_total(columns.shape[0], values.shape[0])
    return ops.cast(ops.equal(ops.gather(x, ops.reshape(columns, values.shape), 1), values), x.dtype)


@lowers("BatchBucketOneHot", inputs=3)
def _batch_bucket_one_hot(op: Operator) -> Value:
    x = op.input(0, _FLOAT, rank=2)
    lengths, boundaries = (
        ops.flatten(op.input(1, LENGTHS, usual_rank=1)),
        ops.flatten(op.input(2, _FLOAT, usual_rank=1)),
    )
    ops.require(lengths > 0, "each column needs at least one boundary")
    below, not_above = (ops.apply(SearchColumns(inclusive), x, lengths, boundaries) for inclusive in (False, True))
    buckets = ops.binary("shift_right", below + not_above, 1)  # an element that equals boundaries goes to their middle
    columns = ops.flatten(buckets + offsets_of(lengths + 1))
    per_row, width = ops.expand(ops.scalar(x.shape[1]), x.shape[:1]), boundaries.shape[0] + lengths.shape[0]
    ones, zero = ops.full(columns.shape, 1, x.dtype), ops.constant(0, x.dtype)
    return ops.apply(SpreadLists(), per_row, columns, ones, ops.scalar(width), zero)


@lowers("BatchBucketize", inputs=4)
def _batch_bucketize(op: Operator) -> Value:
    x = ops.gather(op.input(0, _FLOAT, rank=2), op.input(1, LENGTHS, rank=1), 1)
    boundaries, lengths = op.input(2, _FLOAT, rank=1), op.input(3, LENGTHS, rank=1)
    buckets = ops.cast(ops.apply(SearchColumns(), x, lengths, boundaries), dtypes.int32)
    return ops.where(ops.equal(x, x), buckets, ops.cast(lengths, dtypes.int32))


@lowers("BatchBoxCox", inputs=3)
def _batch_box_cox(op: Operator) -> Value:
    op.ignore("min_block_size")
    x = op.input(0, FLOATS, usual_rank=2)
    rows = ops.as_matrix(x, 1)
    power, shift = (along(op.input(index, [x.dtype], usual_rank=1), rows, 1, "lambdas") for index in (1, 2))
    shifted = ops.maximum(rows + shift, 1e-6)
    return ops.reshape(ops.where(ops.equal(power, 0), ops.unary("log", shifted), (shifted**power - 1) / power), x.shape)


@lowers("PiecewiseLinearTransform", inputs=(1, 4))
def _piecewise_linear_transform(op: Operator) -> Value:
    names = ("bounds", "slopes", "intercepts")
    if op.input_count == 1:
        tables = [ops.constant(op.numbers(name)) for name in names]
    else:
        expect(not any(len(op.numbers(name, ())) for name in names), "the pieces are both arguments and inputs")
        tables = [ops.flatten(op.input(index, _FLOAT, usual_rank=1)) for index in (1, 2, 3)]
    if not op.flag("binary"):
        return _piecewise_linear(op.input(0, _FLOAT, rank=2), *tables)
    x = op.input(0, _FLOAT, usual_rank=2)
    expect(x.rank in (1, 2), f"expected one or two columns, got shape {sizes.show(x.shape)}")
    rows = ops.as_matrix(x, 1)
    width = rows.shape[1]
    ops.require(sizes.equal(width, 1) + sizes.equal(width, 2), "expected one or two columns, got {}", width)
    positive = _piecewise_linear(ops.narrow(rows, 1, width - 1, 1), *tables)
    return ops.reshape(ops.narrow(ops.concat([1 - positive, positive], 1), 1, 2 - width, width), x.shape)


def _piecewise_linear(x: Value, bounds: Value, slopes: Value, intercepts: Value) -> Value:
    """Each column has its own run of pieces, with one more bound than that, and is flat beyond them."""
    count = ops.require_size(intercepts.shape[0], slopes.shape[0], "number of intercepts")
    columns = ops.require_size(x.shape[1], bounds.shape[0] - count, "number of columns")
    pieces = count // sizes.maximum(columns, 1)
    shared_out = sizes.equal(pieces * columns, count) * sizes.at_most(1, pieces)
    ops.require(shared_out, "{} pieces cannot be shared among {} columns", count, columns)
    table = ops.reshape(bounds, (columns, pieces + 1))
    low, high = (ops.flatten(ops.narrow(table, 1, end, 1)) for end in (0, pieces))
    below = ops.apply(SearchColumns(), x, ops.expand(ops.scalar(pieces + 1), [columns]), bounds)
    last = ops.scalar(pieces - 1)
    piece = ops.where(x <= low, 0, ops.where(x >= high, last, ops.maximum(below - 1, 0)))
    piece = piece + ops.arange(columns) * ops.scalar(pieces)
    return ops.gather(slopes, piece) * ops.minimum(ops.maximum(x, low), high) + ops.gather(intercepts, piece)


@lowers("StumpFunc")
def _stump(op: Operator) -> Value:
    x = op.input(0, FLOATS)
    low, high = (ops.constant(op.number(name, 0.0), x.dtype) for name in ("low_value", "high_value"))
    return ops.where(x <= op.number("threshold", 0.0), low, high)


@lowers("MakeTwoClass")
def _make_two_class(op: Operator) -> Value:
    positive = op.input(0, FLOATS, usual_rank=1)
    return ops.stack([1 - positive, positive], -1)
