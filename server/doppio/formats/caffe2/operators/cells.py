"""One time step of an LSTM or a GRU. States are [1, batch, width], and the gates lie side by side on the last axis."""

from __future__ import annotations

from collections.abc import Sequence

from doppio.formats.caffe2.operators.conventions import LENGTHS, along, scalar_input
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import Operator
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.primitive import FLOATS, expect


def _operands(op: Operator, state_count: int, gate_count: int) -> tuple[list[Value], list[Value]]:
    expected = state_count + 2 + op.flag("sequence_lengths", True)
    expect(op.input_count == expected, f"number of inputs: expected {expected}, got {op.input_count}")
    *states, gates = (op.input(index, FLOATS, rank=3) for index in range(state_count + 1))
    width = states[-1].shape[2]
    gates = ops.require_shape(gates, (1, states[-1].shape[1], gate_count * width), "gates")
    states = [ops.require_shape(state, (*gates.shape[:2], width), "state") for state in states]
    return states, ops.split(gates, 2, [width] * gate_count)


def _unless_finished(op: Operator, updated: Sequence[Value], previous: Sequence[Value]) -> list[Value]:
    """Past the end of its sequence, a row keeps its state or drops it."""
    drops = op.flag("drop_states")
    if not op.flag("sequence_lengths", True):
        return list(updated)
    lengths = op.input(op.input_count - 2, LENGTHS, usual_rank=1)
    time = ops.cast(scalar_input(op, op.input_count - 1, LENGTHS, usual_rank=1), lengths.dtype)
    running = along(time < lengths, updated[0], 1, "sequence lengths")
    return [ops.where(running, new, 0 if drops else old) for new, old in zip(updated, previous, strict=True)]


def _sigmoid(x: Value) -> Value:
    return ops.activate(x, "sigmoid")


@lowers("LSTMUnit", inputs=(4, 5), outputs=2)
def _lstm_unit(op: Operator) -> list[Value]:
    states, (admit, forget, emit, candidate) = _operands(op, 2, 4)
    if forget_bias := op.number("forget_bias", 0.0):
        forget = forget + forget_bias
    cell = _sigmoid(forget) * states[1] + _sigmoid(admit) * ops.activate(candidate, "tanh")
    return _unless_finished(op, [_sigmoid(emit) * ops.activate(cell, "tanh"), cell], states)


@lowers("GRUUnit", inputs=(3, 4))
def _gru_unit(op: Operator) -> list[Value]:
    op.ignore("forget_bias")  # which gru_cell passes, and the operator never reads
    states, (_, update, candidate) = _operands(op, 1, 3)  # the net has applied the reset gate already
    kept = _sigmoid(update)
    return _unless_finished(op, [states[0] * kept + ops.activate(candidate, "tanh") * (1 - kept)], states)
