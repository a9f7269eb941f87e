"""Rewrites that make a graph faster and leave its results alone."""

from doppio.passes.fuse import fuse_epilogue
from doppio.passes.rewriting import rewrite
from doppio.passes.simplify import drop_idle_moves
from doppio.passes.transposes import sink_transposes
from doppio.primitives.constants import ConstantPool
from doppio.primitives.graph import Graph

# Fusion needs to know how often each value is used, which it does only once the first pass is over.
_PASSES = ([drop_idle_moves, sink_transposes], [fuse_epilogue])


def optimize(graph: Graph, pool: ConstantPool) -> Graph:
    """The result has the same input values."""
    for rules in _PASSES:
        graph = rewrite(graph, pool, rules)
    return graph
