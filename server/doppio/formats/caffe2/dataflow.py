"""Which blobs a net takes from its workspace and which it leaves there, nested nets included."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from doppio._errors import Unsupported
from doppio.graph.net import Net, Op

_KEEP_ELEMENTS = {"Reshape", "Squeeze", "ExpandDims", "StopGradient", "Free"}  # when they run in place


class Access(NamedTuple):
    blob: str
    op: Op
    slot: int | None  # the position among the operator's inputs, or None for a write


def accesses(net: Net) -> Iterator[Access]:
    """Every read and write of the net's own workspace, in the order they happen."""
    for op in net.ops:
        subnets = {name: value for name, value in op.args.items() if isinstance(value, Net)}
        if op.type == "While" and "cond_net" in subnets:  # runs first, and so may make the condition
            yield from accesses(subnets.pop("cond_net"))
        yield from (Access(blob, op, slot) for slot, blob in enumerate(op.inputs))
        if op.type == "RecurrentNetwork" and "step_net" in subnets:
            private = _step_blobs(op)
            for access in accesses(subnets["step_net"]):
                if access.slot is None:
                    private.add(access.blob)
                elif access.blob not in private:
                    yield access
        elif op.type != "Do":  # whose net has a workspace of its own
            for subnet in subnets.values():
                yield from accesses(subnet)
        yield from (Access(blob, op, None) for blob in op.outputs)


def _step_blobs(recurrent: Op) -> set[str]:
    links = recurrent.args.get("link_internal", [])
    names = [*(links if isinstance(links, list) else []), recurrent.args.get("timestep", b"timestep")]
    return {name.decode(errors="replace") for name in names if isinstance(name, bytes)}


def free_reads(net: Net) -> dict[str, list[Access]]:
    """For each blob that must exist before the net runs, the reads that see that value."""
    written = set()
    reads: dict[str, list[Access]] = {}
    for access in accesses(net):
        if access.slot is None:
            written.add(access.blob)
        elif access.blob not in written:
            reads.setdefault(access.blob, []).append(access)
    return reads


def written_blobs(net: Net) -> set[str]:
    return {access.blob for access in accesses(net) if access.slot is None}


def refuse_writes_through_aliases(net: Net) -> None:
    """In Caffe2 an Alias shares memory, so a write to one name may show under the other. Here it never would."""
    sharing: dict[str, set[str]] = {}  # the names on one piece of memory share one set
    spoiled_by: dict[str, Op] = {}
    for blob, op, slot in accesses(net):
        if slot is not None:
            if blob in spoiled_by:
                raise Unsupported(f"{op} reads '{blob}' after {spoiled_by[blob]} wrote to an Alias of it; use Copy")
        elif op.type == "Alias" and op.inputs:
            spoiled_by.pop(blob, None)
            sharing.get(blob, set()).discard(blob)
            sharing[blob] = sharing.setdefault(op.inputs[0], {op.inputs[0]})
            sharing[blob].add(blob)
        elif not (op.type in _KEEP_ELEMENTS and blob in op.inputs) and not any(op.subnets()):
            spoiled_by.update(dict.fromkeys(sharing.get(blob, ()), op))
            spoiled_by.pop(blob, None)


def only_tensors(outputs: list[str], net: Net) -> list[str]:
    """Leaves out what exporters declare as an output merely because nothing reads it, though it holds no tensor."""
    holds_none: dict[str, bool] = {}
    for op in net.ops:
        holds_none |= {blob: blob in _non_tensors(op) for blob in op.outputs}
    return [blob for blob in dict.fromkeys(outputs) if not holds_none.get(blob)]


def _non_tensors(op: Op) -> list[str]:
    if op.type in ("RecurrentNetwork", "Do", "CreateScope"):
        return op.outputs[-1:]  # a handle to private workspaces
    is_test = op.args.get("is_test")
    return op.outputs[1:] if op.type == "Dropout" and isinstance(is_test, int) and is_test else []  # the unset mask


def declare_reads(net: Net) -> None:
    """Adds to the external inputs whatever Caffe2 would find no source for. It checks only a net that has some."""
    if not net.external_inputs:
        return
    known = set(net.external_inputs)
    undeclared = []
    for op in net.ops:
        undeclared += [blob for blob in op.inputs if blob not in known]
        known.update(op.inputs, op.outputs)
    undeclared += [blob for blob in net.external_outputs if blob not in known]
    net.external_inputs.extend(dict.fromkeys(undeclared))
