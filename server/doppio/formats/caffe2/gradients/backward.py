"""The backward pass: applies the rules from the last operator to the first, names the blobs, and adds up fan-outs.

Names follow Caffe2 (`x_grad`, then `_x_grad_autosplit_0` for a further term), except that a blob whose content is
still needed is never written: the gradient then takes an `autosplit` name too.
"""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from doppio._errors import Error
from doppio.formats.caffe2.gradients.history import History, Value
from doppio.formats.caffe2.gradients.recipes import Forward, Gives, Step, missing_rule
from doppio.formats.caffe2.gradients.rules import RULES
from doppio.graph.net import DeviceOption, Op

_SUM_TAG = "is_auto_gen_sum_ops:1"
_ONLY_KEEP_SUM_TAG = "only_keep_is_auto_gen_sum_ops_tag:1"
_WORD = re.compile(r"(x|y|like|dx|dy)(\d+)(?:\.(indices|values))?(\?)?")


class SparseGradient(NamedTuple):
    indices: str
    values: str


Gradient: TypeAlias = str | SparseGradient


class _Term(NamedTuple):
    """One of the gradients that add up to the gradient of a value."""

    gradient: Gradient
    own: bool  # whether it was computed for this value alone, so that the sum may overwrite it
    reader: Op | None  # the forward operator that it came through; None for a seed


class BackwardPass:
    """Derives `ops`, to run after the forward operators, and the name of each blob's gradient in `gradients`.

    With `sources`, only the gradients that lead to those blobs are derived, all dense. An overwritten value that they
    need is then no error: `saved` says under which name the caller must keep a copy.
    """

    def __init__(self, history: History, taken: Iterable[str] = (), sources: Collection[str] | None = None) -> None:
        self.ops: list[Op] = []
        self.gradients: dict[str, Gradient] = {}
        self.totals: dict[Value, Gradient] = {}  # `gradients`, for each value of a blob
        self.saved: dict[Value, str] = {}
        self._history = history
        self._needed = None if sources is None else history.computed_from(sources)
        self._terms: defaultdict[Value, list[_Term]] = defaultdict(list)
        self._split_numbers: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
        self._holders = Counter({*history.last, *taken})  # for each name, how many reasons there are not to write it

    def run(self, seeds: Mapping[str, Gradient | None]) -> None:
        """`seeds` gives the blobs to differentiate, each with its own gradient or None for ones."""
        history = self._history
        for seed in seeds.values():
            self._holders.update(_blobs(seed))
        for blob, seed in seeds.items():
            value, gradient = history.last[blob], seed
            if gradient is None:
                gradient = self._claim(f"{blob}_autogen_grad")
                self.ops.append(Op("ConstantFill", [blob], [gradient], {"value": 1.0}))
            self._terms[value].append(_Term(gradient, own=seed is None, reader=None))
            if value not in history.first_reader:
                self._add_up(value)
        for position in reversed(range(len(history.ops))):
            self._differentiate(position)
            for value in history.reads[position].values():
                if history.first_reader[value] == position and value in self._terms:
                    self._add_up(value)

    def _differentiate(self, position: int) -> None:
        op, reads = self._history.ops[position], self._history.reads[position]
        arriving = {value.blob: self.totals[value] for value in self._history.writes[position] if value in self.totals}
        if not arriving or (self._needed is not None and self._needed.isdisjoint(reads.values())):
            return
        if op.type not in RULES:
            raise missing_rule(op)
        forward = Forward(
            op,
            reached=frozenset(slot for slot, blob in enumerate(op.outputs) if blob in arriving),
            sparse=isinstance(arriving.get(op.outputs[0]), SparseGradient),
            needed=frozenset(slot for slot, blob in enumerate(op.inputs) if reads[blob] in (self._needed or ())),
        )
        recipe = list(RULES[op.type](forward))
        _check_nothing_is_dropped(forward, recipe)

        # The name of a blob that is updated in place comes to stand for the value before.
        replaced = [self.gradients.pop(blob) for blob in arriving if blob in reads]
        if self._needed is None and not any("dy" in _operands(part) for part in recipe[1:]):
            self._holders.subtract(gradient for gradient in replaced if isinstance(gradient, str))
        names = {f"dy{slot}": arriving[op.outputs[slot]] for slot in forward.reached}
        for part in recipe:
            self._follow(part, position, names)

    def _follow(self, part: Step | Gives, position: int, names: dict[str, Gradient]) -> None:
        op = self._history.ops[position]
        if isinstance(part, Gives):
            blobs = [self._read(word, op.type, position, names) for word in _operands(part).split()]
            gradient = blobs[0] if part.indices is None else SparseGradient(*blobs)
            self._holders.update(blobs)
            self._add_term(position, part.slot, _Term(gradient, own=False, reader=op))
            return
        self.ops.append(
            Op(
                part.type,
                [self._read(word, part.type, position, names) for word in _present(part.inputs, op)],
                [self._write(word, position, names) for word in _present(part.outputs, op)],
                dict(op.args if part.args is None else part.args),
                device_option=op.device_option,
                engine=op.engine,
                is_gradient_op=True,
            )
        )

    def _read(self, word: str, reader: str, position: int, names: dict[str, Gradient]) -> str:
        op = self._history.ops[position]
        match = _WORD.fullmatch(word)
        if match is None or match[1] == "dx":
            return str(names[word])
        role, slot = match[1], int(match[2])
        if role == "dy":
            gradient = names[f"dy{slot}"]
            if isinstance(gradient, str):
                return gradient
            if not match[3]:
                raise Error(f"{op} cannot take the sparse gradient of '{op.outputs[slot]}'")
            return gradient.indices if match[3] == "indices" else gradient.values
        if role == "y" or (role == "like" and self._needed is None and op.inputs[slot] == op.outputs[0]):
            value = Value(op.outputs[slot if role == "y" else 0], position)
        else:
            value = self._history.reads[position][op.inputs[slot]]
        if value not in self._history.overwriter:
            return value.blob
        if self._needed is None:
            overwriter = self._history.ops[self._history.overwriter[value]]
            raise Error(f"{reader} needs '{value.blob}', which {overwriter.type} overwrites; give that another output")
        if value not in self.saved:
            self.saved[value] = self._claim(f"{value.blob}_saved")
        return self.saved[value]

    def _write(self, word: str, position: int, names: dict[str, Gradient]) -> str:
        if word not in names:
            op, match = self._history.ops[position], _WORD.fullmatch(word)
            if match is None:
                names[word] = self._claim(f"_{op.inputs[0]}_grad_{word}")
            elif match[3]:
                names[word] = self._claim(f"{op.inputs[int(match[2])]}_grad_{match[3]}")
            else:
                value = self._history.reads[position][op.inputs[int(match[2])]]
                names[word] = self._claim_gradient(value)
                self._add_term(position, int(match[2]), _Term(names[word], own=True, reader=op))
        return str(names[word])

    def _add_term(self, position: int, slot: int, term: _Term) -> None:
        value = self._history.reads[position][self._history.ops[position].inputs[slot]]
        if self._needed is None or value in self._needed:
            self._terms[value].append(term)

    def _add_up(self, value: Value) -> None:
        terms = self._terms[value]
        total = terms[0].gradient if len(terms) == 1 else self._sum(value, terms)
        self.totals[value] = self.gradients[value.blob] = total
        del self._terms[value]

    def _sum(self, value: Value, terms: list[_Term]) -> Gradient:
        device = _device_for_sum(value.blob, [term.reader.device_option for term in terms if term.reader])
        sparse = [term.gradient for term in terms if isinstance(term.gradient, SparseGradient)]
        if len(sparse) == len(terms):
            joined = [self._claim(f"{value.blob}_grad_{part}_concat") for part in SparseGradient._fields]
            for name, pieces in zip(joined, zip(*sparse, strict=True), strict=True):
                outputs = [name, self._claim(f"{name}_split")]
                self.ops.append(Op("Concat", list(pieces), outputs, {"axis": 0}, device_option=device))
            return SparseGradient(*joined)
        if sparse:
            raise Error(f"'{value.blob}' has a sparse and a dense gradient, which cannot be added")
        addends = [str(term.gradient) for term in terms]
        first_own = next((n for n, term in enumerate(terms) if term.own), None)
        if first_own is not None:  # Sum runs in place on its first input only
            addends[0], addends[first_own] = addends[first_own], addends[0]
        total = self._claim_gradient(value) if first_own is None else addends[0]
        self.ops.append(Op("Sum", addends, [total], device_option=device))
        return total

    def _claim_gradient(self, value: Value) -> str:
        return self._claim(f"{value.blob}_grad", further=any(term.own for term in self._terms.get(value, ())))

    def _claim(self, name: str, further: bool = False) -> str:
        splits = (f"_{name}_autosplit_{number}" for number in self._split_numbers[name])
        free = next(n for n in itertools.chain([] if further else [name], splits) if not self._holders[n])
        self._holders[free] += 1
        return free


def _blobs(gradient: Gradient | None) -> tuple[str, ...]:
    return (gradient,) if isinstance(gradient, str) else gradient or ()


def _operands(part: Step | Gives) -> str:
    return part.inputs if isinstance(part, Step) else f"{part.indices or ''} {part.values}"


def _present(words: str, op: Op) -> list[str]:
    """`words` without the optional ones that `op` lacks."""
    present = []
    for word in words.split():
        match = _WORD.fullmatch(word)
        role, blobs = ("output", op.outputs) if match and match[1] in ("y", "dy") else ("input", op.inputs)
        if match is None or int(match[2]) < len(blobs):
            present.append(word.removesuffix("?"))
        elif not match[4]:
            raise Error(f"{op} has {len(blobs)} {role}s, and its gradient needs at least {int(match[2]) + 1}")
    return present


def _check_nothing_is_dropped(forward: Forward, recipe: list[Step | Gives]) -> None:
    words = [word for part in recipe for word in _present(_operands(part), forward.op)]
    used = {word.partition(".")[0] for word in words}
    for slot in sorted(forward.reached):
        if recipe and f"dy{slot}" not in used:
            raise missing_rule(forward.op, f"from its output '{forward.op.outputs[slot]}'")


def _device_for_sum(blob: str, options: list[DeviceOption | None]) -> DeviceOption:
    devices = [option or DeviceOption() for option in options]
    if len({(device.device_type, device.device_id or 0) if device.device_type else None for device in devices}) > 1:
        raise Error(f"the gradients of '{blob}' are on different devices, and cannot be added")
    if any(_ONLY_KEEP_SUM_TAG in device.extra_info for device in devices):
        return DeviceOption(extra_info=(_SUM_TAG,))
    kept = [info for info in devices[0].extra_info if info != _SUM_TAG]
    return dataclasses.replace(devices[0], extra_info=(*kept, _SUM_TAG))
