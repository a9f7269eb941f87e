"""Steps that work along lines of a tensor."""

from __future__ import annotations

import math

from doppio.graph import dtypes
from doppio.primitives.graph import Value
from doppio.primitives.reductions import ArgReduce, CumSum, LayerNorm, Reduce, Softmax
from doppio.runtime.cuda.kernels import Kernel, layout, strides_of
from doppio.runtime.cuda.memory import Tensor
from doppio.runtime.cuda.steps.step import Step, launch_teams, step
from doppio.runtime.cuda.stream import Stream

_OPERATIONS = ("sum", "mean", "product", "max", "min")  # as in reduce.cu


def _lines(x: Tensor, axis: int) -> tuple[int, int, int]:
    """A `Lines`: their count, their length, and the stride along each."""
    length = x.shape[axis]
    return x.size // max(length, 1), length, math.prod(x.shape[axis + 1 :])


@step(Reduce)
def _reduce(reduce: Reduce, x: Value) -> Step | None:
    is_float = x.dtype.kind == "float"
    if reduce.op == "mean" and not is_float:
        return None
    total = dtypes.float64 if is_float else dtypes.uint64 if x.dtype is dtypes.uint64 else dtypes.int64
    kernel = Kernel.of("reduce", T=x.dtype, Total=total, kOperation=_OPERATIONS.index(reduce.op))

    def run(stream: Stream, y: Tensor, x: Tensor) -> None:
        strides = strides_of(x.shape)
        reduced = [size if axis in reduce.axes else 1 for axis, size in enumerate(x.shape)]
        length = math.prod(reduced)
        dense = any(size > 1 and stride == 1 for size, stride in zip(reduced, strides, strict=True))
        arguments = y, y.size, x, layout(y.shape, strides), layout(reduced, strides), length
        launch_teams(stream, kernel, y.size, length, arguments, dense=dense)

    return Step(run, kernel)


@step(Softmax)
def _softmax(softmax: Softmax, x: Value) -> Step:
    kernel = Kernel.of("softmax", T=x.dtype, kLog=softmax.log)

    def run(stream: Stream, y: Tensor, x: Tensor) -> None:
        lines = count, length, inner = _lines(x, softmax.axis)
        launch_teams(stream, kernel, count, length, y, x, lines, dense=inner == 1)

    return Step(run, kernel)


@step(LayerNorm)
def _layer_norm(norm: LayerNorm, x: Value, *_: Value | None) -> Step:
    kernel = Kernel.of("layer_norm", T=x.dtype)

    def run(stream: Stream, y: Tensor, x: Tensor, scale: Tensor | None, bias: Tensor | None) -> None:
        length = math.prod(x.shape[norm.axis :])
        rows = x.size // max(length, 1)
        launch_teams(stream, kernel, rows, length, y, x, scale, bias, rows, length, float(norm.epsilon))

    return Step(run, kernel)


@step(ArgReduce, CumSum)
def _scan(scan: ArgReduce | CumSum, x: Value) -> Step:
    if isinstance(scan, ArgReduce):
        kernel = Kernel.of("arg_reduce", T=x.dtype, kLargest=scan.op == "max", kLastOfTies=scan.last_of_ties)
    else:
        kernel = Kernel.of("running_sum", T=x.dtype)

    def run(stream: Stream, y: Tensor, x: Tensor) -> None:
        lines = _lines(x, scan.axis)
        stream.launch(kernel, lines[0], y, x, lines)

    return Step(run, kernel)
