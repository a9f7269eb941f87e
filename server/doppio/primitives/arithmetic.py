"""Python's operators on values, so that a lowering reads like the formula. `==` stays identity: use `ops.equal`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from doppio.primitives.graph import Value


def _operator(name: str, *, swapped: bool = False) -> Callable[[Any, Value | float], Value]:
    def apply(value: Any, other: Value | float) -> Value:
        from doppio.primitives import ops  # which needs Value

        return ops.binary(name, other, value) if swapped else ops.binary(name, value, other)

    return apply


def _prefix_operator(name: str) -> Callable[[Any], Value]:
    def apply(value: Any) -> Value:
        from doppio.primitives import ops

        return ops.unary(name, value)

    return apply


class Arithmetic:
    __slots__ = ()
    __array_ufunc__ = None  # a NumPy scalar on the left defers to these

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __pow__, __mod__ = _operator("power"), _operator("mod")
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __neg__, __invert__ = _prefix_operator("negative"), _prefix_operator("not")
