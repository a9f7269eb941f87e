"""Operators that pick elements by index, mask or value."""

from __future__ import annotations

import numpy as np

from doppio.formats.caffe2.operators.conventions import require_below, scalar_input
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import Operator
from doppio.graph import dtypes, sizes
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.indexing import GatherElements, SearchSorted
from doppio.primitives.primitive import FLOATS, INDICES, expect


def _gather(op: Operator, axis: int, *, wraps: bool) -> Value:
    x = op.input(0, usual_rank=max(axis + 1, 2))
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
