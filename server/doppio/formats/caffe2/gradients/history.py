"""Blobs are overwritten, and a gradient belongs to one value of a blob. This tells the values apart."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from doppio.formats.caffe2.dataflow import accesses
from doppio.graph.net import Net, Op


class Value(NamedTuple):
    blob: str
    writer: int  # the position of the operator that wrote it, or -1 if it came from outside


class History:
    """What each operator of a net reads and writes, through its nested nets too."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self.ops = ops
        self.reads: list[dict[str, Value]] = []
        self.writes: list[list[Value]] = []
        self.first: dict[str, Value] = {}
        self.last: dict[str, Value] = {}
        self.first_reader: dict[Value, int] = {}
        self.overwriter: dict[Value, int] = {}
        for position, op in enumerate(ops):
            self._record(position, op)

    def _record(self, position: int, op: Op) -> None:
        touched = list(accesses(Net(ops=[op])))
        # A nested net may not run, so what it writes also depends on the value before.
        may_skip = any(op.subnets())
        read = [a.blob for a in touched if a.slot is not None or (may_skip and a.blob in self.last)]
        self.reads.append({blob: self.last.setdefault(blob, Value(blob, -1)) for blob in read})
        self.writes.append([Value(blob, position) for blob in {a.blob: None for a in touched if a.slot is None}])
        for value in self.reads[-1].values():
            self.first.setdefault(value.blob, value)
            self.first_reader.setdefault(value, position)
        for value in self.writes[-1]:
            if value.blob in self.last:
                self.overwriter[self.last[value.blob]] = position
            self.first.setdefault(value.blob, value)
            self.last[value.blob] = value

    def computed_from(self, blobs: Collection[str]) -> set[Value]:
        """The first values of `blobs`, and all that depends on them."""
        found = {self.first[blob] for blob in blobs}
        for reads, writes in zip(self.reads, self.writes, strict=True):
            if not found.isdisjoint(reads.values()):
                found.update(writes)
        return found
