"""Which value each blob name stands for, at one point of a net that is being lowered."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from doppio._errors import InvalidInput
from doppio.graph.dtypes import DType
from doppio.primitives import ops
from doppio.primitives.graph import Value


class Hint(NamedTuple):
    """What an operator would like of a blob. The first to read an undeclared input so gives it its type."""

    dtype: DType | None = None
    rank: int | None = None  # the only one that can work
    usual_rank: int | None = None  # the likeliest, if there is no example


NO_HINT = Hint()


class Blob(NamedTuple):
    value: Value
    is_set: Value | None = None  # a 0-d bool, if that depends on which way the control flow went


# Looks a name up. With None for a hint, it leaves out inputs that nothing has given a type yet.
Lookup = Callable[[str, Hint | None], Blob | None]


class Scope:
    """Writes stay here. A name that was not written here is looked up `outside`."""

    def __init__(self, outside: Lookup) -> None:
        self._outside = outside
        self.written: dict[str, Blob] = {}
        self.read_from_outside: set[str] = set()

    @staticmethod
    def over(values: Mapping[str, Value]) -> Scope:
        return Scope(lambda name, _: Blob(values[name]) if name in values else None)

    def find(self, name: str, hint: Hint | None = NO_HINT) -> Blob | None:
        if name in self.written:
            return self.written[name]
        self.read_from_outside.add(name)
        return self._outside(name, hint)

    def read(self, name: str, hint: Hint = NO_HINT) -> Value:
        blob = self.find(name, hint)
        if blob is None:
            raise InvalidInput(f"blob '{name}' does not exist: nothing feeds, loads or computes it")
        if blob.is_set is not None:
            ops.require(blob.is_set, f"the control flow left blob '{name}' unset, or with another type or rank")
        return blob.value

    def write(self, name: str, value: Value) -> None:
        self.written[name] = Blob(value)

    def child(self) -> Scope:
        return Scope(self.find)
