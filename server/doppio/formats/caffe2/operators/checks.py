"""Operators that only refuse bad data."""

from __future__ import annotations

import math

from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import MANY, Operator
from doppio.graph import dtypes
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.primitive import FLOATS, INDICES


@lowers("Assert", outputs=0)
def _assert(op: Operator) -> list[Value]:
    holds = ops.cast(op.input(0, (dtypes.bool_, *INDICES)), dtypes.bool_)
    ops.require(holds, " ".join(op.text("error_msg", "").split()) or "the assertion failed")
    return []


@lowers("EnforceFinite", outputs=0)
@lowers("NanCheck", inputs=(1, MANY))
def _finite(op: Operator) -> list[Value]:
    x = op.input(0, FLOATS)
    ops.require(ops.unary("abs", x) < math.inf, f"'{op.definition.inputs[0]}' has an element that is not finite")
    return [x]
