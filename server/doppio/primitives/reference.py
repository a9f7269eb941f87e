"""Runs a graph on the primitives' references."""

from __future__ import annotations

from collections.abc import Mapping

from doppio._errors import blaming
from doppio.graph.dtypes import Array
from doppio.primitives.constants import evaluate
from doppio.primitives.graph import Graph, Value


def run_graph(graph: Graph, bound: Mapping[Value, Array]) -> list[Array]:
    """`bound` has the inputs, and for a sub-graph its captures."""
    arrays = dict(bound)

    def array_of(value: Value) -> Array:
        return arrays[value] if value.constant is None else value.constant.array()

    for node in graph.nodes:
        with blaming(node.source):
            results = evaluate(node.primitive, [array_of(operand) if operand else None for operand in node.operands])
        arrays.update(zip(node.results, results, strict=True))
    return list(map(array_of, graph.outputs))
