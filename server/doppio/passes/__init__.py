"""Rewrites that make a graph faster and leave its results alone."""

from doppio.passes.fuse import fuse_epilogue
from doppio.passes.precision import WidenHalves, has_halves
from doppio.passes.recognize import recognize_activation, recognize_layer_norm, recognize_log_softmax
from doppio.passes.rewriting import rewrite
from doppio.passes.simplify import drop_idle_moves
from doppio.passes.transposes import sink_transposes
from doppio.primitives.constants import ConstantPool
from doppio.primitives.graph import Graph

_SIMPLIFYING = (drop_idle_moves, sink_transposes, recognize_layer_norm, recognize_activation, recognize_log_softmax)


def optimize(graph: Graph, pool: ConstantPool) -> Graph:
    """The result has the same input values."""
    graph = rewrite(graph, pool, _SIMPLIFYING)
    if has_halves(graph):
        graph = rewrite(graph, pool, [WidenHalves()])
    return rewrite(graph, pool, [fuse_epilogue])  # last, since it needs to know how often each value is used
