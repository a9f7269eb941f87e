"""Reverse-mode differentiation of whatever a function emits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from doppio.primitives import builder, ops
from doppio.primitives.builder import Builder
from doppio.primitives.derivatives import derivative
from doppio.primitives.graph import Value
from doppio.primitives.primitive import Primitive, common_dtype


class _Tape(Builder):
    """Passes primitives on to another builder, and notes those that touch a variable.

    The function sees a stand-in for each value that varies. That keeps apart variables which happen to be one value,
    and stops it from folding one that happens to be a constant.
    """

    def __init__(self, outer: Builder) -> None:
        super().__init__(outer.pool)
        self._outer = outer
        self.actual: dict[Value | None, Value] = {}  # by stand-in
        self.records: list[tuple[Primitive, tuple[Value | None, ...], Value]] = []

    def watch(self, value: Value) -> Value:
        stand_in = Value(value.type)
        self.actual[stand_in] = value
        return stand_in

    def emit(self, primitive: Primitive, *operands: Value | None) -> tuple[Value, ...]:
        results = self._outer.emit(primitive, *(self.actual.get(operand, operand) for operand in operands))
        if not results or results[0].dtype.kind != "float" or self.actual.keys().isdisjoint(operands):
            return results
        self.records.append((primitive, operands, self.watch(results[0])))
        return self.records[-1][2], *results[1:]


def pull_back(function: Callable[..., Value], variables: Sequence[Value], gradient: Value) -> list[Value]:
    """The gradient of each variable, given that of `function(*variables)`.

    The function itself costs nothing in a plan that has computed it already, or whose derivative does not need it.
    """
    tape = _Tape(builder.current())
    stand_ins = [tape.watch(variable) for variable in variables]
    with tape.active():
        result = function(*stand_ins)
    common_dtype(result, gradient)
    gradients = {result: ops.require_shape(gradient, result.shape, "gradient of the output")}
    for primitive, operands, result in reversed(tape.records):
        if result not in gradients:
            continue
        actual = [tape.actual.get(operand, operand) for operand in operands]
        for slot, operand in enumerate(operands):
            if operand is not None and operand in tape.actual:
                term = derivative(primitive, slot, gradients[result], tape.actual[result], *actual)
                gradients[operand] = gradients[operand] + term if operand in gradients else term
    return [gradients[x] if x in gradients else ops.full(x.shape, 0, x.dtype) for x in stand_ins]
