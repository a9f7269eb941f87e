"""The notation of gradient rules. A rule says what to compute, and leaves the naming of blobs to the backward pass.

Operands are words:

    x0, y0      input 0 and output 0 of the forward operator; `x2?` is left out if there is no input 2
    like0       any blob with the shape of input 0, for operators that keep that shape when they run in place
    dy0         the gradient of output 0; `dy0.indices` and `dy0.values` if it is sparse
    dx0         the gradient of input 0, or `dx0.indices` and `dx0.values`; `dx2?` as above
    other       a temporary
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from doppio._errors import Error, Unsupported
from doppio.graph.net import Argument, Op


@dataclass(frozen=True)
class Step:
    """One gradient operator. Writing `dx0` makes it the gradient of input 0."""

    type: str
    inputs: str
    outputs: str
    args: Mapping[str, Argument] | None = None  # None stands for those of the forward operator


@dataclass(frozen=True)
class Gives:
    """The gradient of an input, where it is sparse or is a blob that no step writes."""

    slot: int
    values: str
    indices: str | None = None


@dataclass(frozen=True)
class Forward:
    """What a rule may ask about the operator it differentiates."""

    op: Op
    reached: frozenset[int]  # the outputs that have a gradient
    sparse: bool  # whether the gradient of output 0 is sparse
    # The inputs whose gradient was asked for by name. Caffe2 leaves some gradients out, and so do the rules otherwise.
    needed: frozenset[int]

    def number(self, name: str, default: float = 0) -> float:
        value = self.op.args.get(name, default)
        if not isinstance(value, int | float):
            raise Error(f"{self.op}: the argument '{name}' must be a number")
        return value

    def args(self, *names: str) -> dict[str, Argument]:
        return {name: value for name, value in self.op.args.items() if name in names}

    def each_input(self, prefix: str) -> str:
        return " ".join(f"{prefix}{slot}" for slot in range(len(self.op.inputs)))


Recipe: TypeAlias = Iterable[Step | Gives]
Rule: TypeAlias = Callable[[Forward], Recipe]


def missing_rule(op: Op, case: str = "") -> Unsupported:
    return Unsupported(f"there is no gradient rule for {op} {case}".rstrip())
