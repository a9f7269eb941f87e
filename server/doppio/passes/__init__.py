"""Rewrites that make a graph faster and leave its results alone."""

from doppio.primitives.constants import ConstantPool
from doppio.primitives.graph import Graph


def optimize(graph: Graph, pool: ConstantPool) -> Graph:
    return graph
