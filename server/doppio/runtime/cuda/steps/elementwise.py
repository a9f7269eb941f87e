"""Writes the CUDA function of an elementwise chain."""

from __future__ import annotations

import struct

from doppio.primitives.elementwise import Activate, Binary, Cast, Unary, Where
from doppio.primitives.graph import Node, Value
from doppio.primitives.primitive import Primitive
from doppio.runtime.cuda.chains import Chain
from doppio.runtime.cuda.kernels import C_TYPES, Kernel, broadcast_layout
from doppio.runtime.cuda.memory import Tensor
from doppio.runtime.cuda.steps.step import Step, step
from doppio.runtime.cuda.stream import Stream

_SAME_NAME = (
    "acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log1p negative sign sin sinh sqrt tan"
)
_EXPRESSIONS = {
    **{name: f"{name}({{}})" for name in _SAME_NAME.split()},
    **{name: f"{name}({{}}, {{}})" for name in ("maximum", "minimum", "power", "shift_left", "shift_right")},
    "abs": "absolute({})",
    "round": "rint({})",
    "not": "invert({})",
    "add": "wrapping({}) + wrapping({})",
    "subtract": "wrapping({}) - wrapping({})",
    "multiply": "wrapping({}) * wrapping({})",
    "divide": "divide({}, {}, faults)",
    "mod": "floored_remainder({}, {}, faults)",
    "fmod": "truncated_remainder({}, {}, faults)",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "equal": "{} == {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
}


def _expression_of(primitive: Primitive) -> str | None:
    """With `{}` for each operand."""
    match primitive:
        case Unary(op) | Binary(op):
            return _EXPRESSIONS.get(op)
        case Activate(activation):
            return f"activate<Kind::{activation.kind}>({{}}, {_exact(activation.alpha)}, {_exact(activation.beta)})"
        case Cast(dtype):
            return f"cast<{C_TYPES[dtype]}>({{}})"
        case Where():
            return "{} ? {} : {}"
    return None


def _exact(number: float) -> str:
    """Infinities and NaN have no literal."""
    return f"__longlong_as_double({struct.unpack('Q', struct.pack('d', number))[0]:#x}ull)"


def _kernel(chain: Chain) -> Kernel | None:
    names = {value: f"x{position}" for position, value in enumerate(chain.inputs)}
    lines = [f"const auto x{at} = item.template read<{C_TYPES[x.dtype]}>({at});" for at, x in enumerate(chain.inputs)]
    for link in chain.links:
        (result,), expression = link.results, _expression_of(link.primitive)
        if expression is None:
            return None
        names[result] = f"x{len(names)}"
        computed = expression.format(*(f"widen({names[x]})" for x in link.present_operands()))
        lines.append(f"const auto {names[result]} = narrow<{C_TYPES[result.dtype]}>({computed});")
    body = "\n  ".join([*lines, f"return {names[result]};"])
    code = f"template <class Item>\n__device__ T chain(const Item& item, const Faults& faults) {{\n  {body}\n}}"
    return Kernel.of("elementwise", code, T=result.dtype, kOperands=len(chain.inputs))


@step(Chain)
def _chain(chain: Chain, *_: Value) -> Step | None:
    if (kernel := _kernel(chain)) is None:
        return None

    def run(stream: Stream, y: Tensor, *operands: Tensor) -> None:
        laid_out = [(x, broadcast_layout(x.shape, y.shape)) for x in operands]
        stream.launch(kernel, y.size, y, y.size, laid_out, stream.faults())

    return Step(run, kernel)


@step(Activate, Unary, Binary, Where, Cast)
def _alone(primitive: Primitive, *operands: Value) -> Step | None:
    """A chain of one link."""
    inputs = tuple(Value(x.type) for x in operands)
    link = Node(primitive, inputs, "", (Value(primitive.result_types(operands)[0]),))
    return _chain(Chain.of(link))
