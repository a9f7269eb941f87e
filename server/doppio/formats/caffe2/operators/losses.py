"""The losses that often stay in a net when it is exported."""

from __future__ import annotations

from doppio.formats.caffe2.operators.conventions import LENGTHS
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.caffe2.operators.elementwise import same_shaped
from doppio.formats.caffe2.operators.reductions import mean_or_zero
from doppio.formats.lowering import Operator
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.indexing import GatherElements
from doppio.primitives.primitive import FLOATS


def _negative_log(probabilities: Value) -> Value:
    return -ops.unary("log", ops.maximum(probabilities, 1e-20))


def _as_rows(x: Value) -> Value:
    return ops.as_matrix(x, int(x.rank > 1))


@lowers("AveragedLoss")
def _averaged_loss(op: Operator) -> Value:
    x = op.input(0, FLOATS, usual_rank=1)
    return mean_or_zero(x, range(x.rank))


@lowers("LabelCrossEntropy", inputs=2)
def _label_cross_entropy(op: Operator) -> Value:
    rows = _as_rows(op.input(0, FLOATS, usual_rank=2))
    labels = ops.reshape(op.input(1, LENGTHS, usual_rank=1), (rows.shape[0], 1))
    return _negative_log(ops.flatten(ops.apply(GatherElements(1), rows, labels)))


@lowers("CrossEntropy", inputs=2)
def _cross_entropy(op: Operator) -> Value:
    rows, targets = map(_as_rows, same_shaped(op.inputs(FLOATS)))
    ops.require((targets >= 0) & (targets <= 1), "a label is not between 0 and 1")
    return ops.reduce("sum", _negative_log(rows) * targets, [1])


@lowers("SigmoidCrossEntropyWithLogits", inputs=2)
def _sigmoid_cross_entropy(op: Operator) -> Value:
    op.refuse("log_D_trick", unless=[0])
    op.refuse("unjoined_lr_loss", unless=[0])
    logits, targets = same_shaped(op.inputs(FLOATS))
    losses = ops.maximum(logits, 0) - logits * targets + ops.unary("log1p", ops.unary("exp", -ops.unary("abs", logits)))
    return ops.reduce("mean", losses, [-1])
