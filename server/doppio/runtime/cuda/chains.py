"""Fuses elementwise nodes on the GPU into chains, each of which is one kernel and one pass over memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from doppio.graph.devices import CPU
from doppio.graph.dtypes import Array
from doppio.primitives.constants import evaluate
from doppio.primitives.control import If, Loop
from doppio.primitives.elementwise import Activate, Binary, Cast, Unary, Where
from doppio.primitives.graph import Graph, Node, Type, Value
from doppio.primitives.primitive import Primitive

ELEMENTWISE = (Activate, Unary, Binary, Where, Cast)
_MAX_OPERANDS = 12  # each has a layout among the 4 KiB of a kernel's parameters
_MAX_LINKS = 32


@dataclass(frozen=True, eq=False)
class Chain(Primitive):
    """(*operands) -> the result of the last link, where the operands stand for `inputs`."""

    inputs: tuple[Value, ...]
    links: tuple[Node, ...]

    @staticmethod
    def of(*links: Node) -> Chain:
        inner = {link.results[0] for link in links}
        operands = (x for link in links for x in link.present_operands() if x not in inner)
        return Chain(tuple(dict.fromkeys(operands)), links)

    @property
    def op(self) -> str:
        """What the links apply, for people to read."""
        return " ".join(_name_of(link.primitive) for link in self.links)

    def infer(self, *operands: Value) -> Type:
        result: Value = self._follow(operands, lambda primitive, values: Value(primitive.result_types(values)[0]))
        return result.type

    def compute(self, *operands: Array) -> Array:
        result: Array = self._follow(operands, lambda primitive, arrays: evaluate(primitive, arrays)[0])
        return result

    def _follow(self, operands: tuple[Any, ...], apply: Callable[[Primitive, list[Any]], Any]) -> Any:
        known = dict(zip(self.inputs, operands, strict=True))
        for link in self.links:
            result = known[link.results[0]] = apply(link.primitive, [known[x] for x in link.present_operands()])
        return result


def _name_of(primitive: Primitive) -> str:
    if isinstance(primitive, Activate):
        return primitive.activation.kind
    return primitive.op if isinstance(primitive, Unary | Binary) else primitive.name.lower()


def fuse_chains(graph: Graph) -> Graph:
    """In a placed graph. A node joins its only reader if it has the same shape, so nothing is computed twice."""
    readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in set(node.present_operands()))])
    chains: dict[Value, Chain] = {}  # by result
    nodes = []
    for node in graph.nodes:
        primitive = node.primitive
        if isinstance(primitive, If):
            node = replace(node, primitive=If(*map(fuse_chains, primitive.subgraphs)))
        elif isinstance(primitive, Loop):
            node = replace(node, primitive=replace(primitive, body=fuse_chains(primitive.body)))
        elif isinstance(primitive, ELEMENTWISE) and node.device != CPU:
            chain, (result,) = Chain.of(node), node.results
            for x in chain.inputs:
                if x in chains and readers[x] == 1 and x.shape == result.shape:
                    longer = Chain.of(*chains[x].links, *chain.links)
                    if len(longer.inputs) <= _MAX_OPERANDS and len(longer.links) <= _MAX_LINKS:
                        chain = longer
            chains[result] = chain
            node = replace(node, primitive=chain, operands=chain.inputs)
        nodes.append(node)
    return replace(graph, nodes=nodes).pruned()
