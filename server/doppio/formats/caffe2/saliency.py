"""Makes a predict net also return how its outputs vary with its inputs."""

from __future__ import annotations

from doppio._errors import Error
from doppio.formats.caffe2.gradients.backward import BackwardPass
from doppio.formats.caffe2.gradients.history import History
from doppio.graph.net import Net, Op


def add_input_gradients(net: Net, pairs: list[tuple[str, str]]) -> list[str]:
    """For each (OUTPUT, INPUT), adds the external output `INPUT_grad`: the gradient of the sum of OUTPUT.

    Returns the new names. Where the gradient needs a blob that the net overwrites, a Copy goes in before that happens.
    """
    history = History(net.ops)
    inputs_of = _inputs_by_output(history, pairs)
    results = list(dict.fromkeys(f"{source}_grad" for _, source in pairs))
    taken = set(net.external_inputs)
    copies: list[list[Op]] = [[] for _ in net.ops]
    added: list[Op] = []
    for output, sources in inputs_of.items():
        backward = BackwardPass(history, taken, sources)
        backward.run({output: None})
        for source in sources:
            gradient = backward.totals.get(history.first[source])
            if gradient is None:
                raise Error(f"no gradient flows from '{output}' to '{source}'")
            if gradient != f"{source}_grad":
                backward.ops.append(Op("Copy", [str(gradient)], [f"{source}_grad"], is_gradient_op=True))
        ops, read = _needed_for({f"{source}_grad" for source in sources}, backward.ops)
        for value, name in backward.saved.items():
            if name in read:
                position = history.overwriter[value]
                copies[position].append(Op("Copy", [value.blob], [name], device_option=net.ops[position].device_option))
        added += ops
        taken.update(backward.saved.values(), *(op.outputs for op in ops))
    net.ops = [op for before, forward in zip(copies, net.ops, strict=True) for op in (*before, forward)] + added
    net.external_outputs += results
    return results


def _inputs_by_output(history: History, pairs: list[tuple[str, str]]) -> dict[str, list[str]]:
    output_of: dict[str, str] = {}
    inputs_of: dict[str, list[str]] = {}
    for output, source in dict.fromkeys(pairs):
        for blob in output, source:
            if blob not in history.last:
                raise Error(f"the predict net has no blob '{blob}'")
        if f"{source}_grad" in history.last:
            raise Error(f"the predict net already has a blob '{source}_grad'")
        if output_of.setdefault(source, output) != output:
            raise Error(f"'{source}_grad' cannot be the gradient of both '{output_of[source]}' and '{output}'")
        inputs_of.setdefault(output, []).append(source)
    return inputs_of


def _needed_for(results: set[str], ops: list[Op]) -> tuple[list[Op], set[str]]:
    """Those of `ops` that lead to `results`, and the blobs that they take from outside."""
    wanted, kept = set(results), []
    for op in reversed(ops):
        if not wanted.isdisjoint(op.outputs):
            wanted.difference_update(op.outputs)
            wanted.update(op.inputs)
            kept.append(op)
    return kept[::-1], wanted
