"""Decides where each node of a plan runs, in what order, and whether the GPU's share can be one CUDA graph.

The nodes fall into three phases. The CPU prepares what depends on the request's data. The core then copies, launches
kernels and does shape arithmetic, all of which is the same whenever the shapes are, so a graph can replace it. Last,
the CPU works on what came back. Where the two devices take more turns than that, every node is in the core, in order.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from doppio.graph.devices import CPU, Device
from doppio.passes.placement import place
from doppio.primitives.graph import Graph, Node, Value
from doppio.primitives.movement import Copy, Reshape
from doppio.runtime.cuda.chains import fuse_chains
from doppio.runtime.cuda.kernels import Kernel
from doppio.runtime.cuda.steps import step_for


@dataclass(frozen=True)
class Schedule:
    graph: Graph  # its nodes are those of the phases, in order
    devices: Mapping[Value, Device]
    core: slice
    obstacle: str | None  # why the core cannot be captured

    def kernels(self) -> Iterator[Kernel]:
        for node in self.graph.walk():
            if node.device != CPU and (step := step_for(node)):
                yield from step.kernels


def schedule_on(gpu: Device, graph: Graph, *, keeps_devices: bool) -> Schedule:
    """With `keeps_devices`, only the nodes that ask for a GPU, whichever one, are given to `gpu`."""

    def preferred(node: Node) -> Device:
        if keeps_devices and node.device == CPU:
            return CPU
        return gpu if isinstance(node.primitive, Copy | Reshape) or node.primitive.subgraphs or step_for(node) else CPU

    placed, devices = place(graph, preferred)
    placed = fuse_chains(placed)
    try:
        before, core, after = _phases(placed)
    except _Obstacle as obstacle:
        return Schedule(placed, devices, slice(len(placed.nodes)), str(obstacle))
    ordered = Graph(placed.inputs, before + core + after, placed.outputs)
    return Schedule(ordered, devices, slice(len(before), len(before) + len(core)), None)


class _Obstacle(Exception):
    pass


def read_by_cpu(node: Node) -> list[Value]:
    """The operands whose elements the CPU looks at, as opposed to handing them to the GPU."""
    primitive = node.primitive
    return [
        x
        for position, x in enumerate(node.operands)
        if x and (position in primitive.size_operands if _queues_work(node) else primitive.reads_elements_of(position))
    ]


def _queues_work(node: Node) -> bool:
    return node.device != CPU or isinstance(node.primitive, Copy)


def _phases(graph: Graph) -> tuple[list[Node], list[Node], list[Node]]:
    if control := next((node for node in graph.nodes if node.primitive.subgraphs), None):
        raise _Obstacle(f"{control.source} is control flow")
    if not any(map(_queues_work, graph.nodes)):
        raise _Obstacle("no step runs on the GPU")
    after = _waiting_for_gpu(graph.nodes)
    before = _reading_requests(graph, after)
    return (
        [node for node in graph.nodes if node in before],
        [node for node in graph.nodes if node not in before and node not in after],
        [node for node in graph.nodes if node in after],
    )


def _waiting_for_gpu(nodes: Sequence[Node]) -> set[Node]:
    """Those that need the elements of a copy from the GPU, and those that follow from them."""
    arriving: set[Value] = set()
    first_readers: dict[Value, Node] = {}  # for each value that follows, the node that had to wait
    waiting = set()
    for node in nodes:
        culprit = next((first_readers[x] for x in node.operands if x in first_readers), None)
        if culprit is None and not arriving.isdisjoint(read_by_cpu(node)):
            culprit = node
        if culprit and _queues_work(node):
            raise _Obstacle(f"{culprit.source} needs the CPU between two steps on the GPU")
        if culprit:
            waiting.add(node)
            first_readers.update(dict.fromkeys(node.results, culprit))
        elif isinstance(node.primitive, Copy) and node.device == CPU:
            arriving.update(node.results)
    return waiting


def _reading_requests(graph: Graph, after: set[Node]) -> set[Node]:
    """The other nodes on the CPU whose results shapes do not settle, and the nodes that those need."""
    varying, reading = set(graph.inputs), set()
    for node in graph.nodes:
        reads = not node.primitive.repeatable or not varying.isdisjoint(read_by_cpu(node))
        if reads and node not in after and not _queues_work(node):
            reading.add(node)
            varying.update(node.results)

    needed_by: dict[Value, Node] = {}
    for node in reversed(graph.nodes):
        reader = node if node in reading else next((needed_by[x] for x in node.results if x in needed_by), None)
        if reader and _queues_work(node):
            raise _Obstacle(f"{reader.source} needs the CPU between two steps on the GPU")
        if reader:
            reading.add(node)
            needed_by.update(dict.fromkeys(node.present_operands(), reader))
    return reading
