"""Steps that rearrange elements. Reshape needs none: it gives another view of the same block."""

from __future__ import annotations

from doppio.graph.dtypes import Array, DType
from doppio.primitives.graph import Value
from doppio.primitives.movement import Concat, Expand, Pad, Slice, Transpose
from doppio.runtime.cuda.kernels import Argument, Kernel, broadcast_layout, layout, per_axis, strides_of
from doppio.runtime.cuda.memory import Tensor
from doppio.runtime.cuda.steps.step import Step, bits_of, step
from doppio.runtime.cuda.stream import Stream

_PAD_MODES = ("constant", "reflect", "edge", "wrap")  # as in pad.cu


def copy_kernel(dtype: DType) -> Kernel:
    return Kernel.of("strided_copy", T=bits_of(dtype))


def fill_from(stream: Stream, y: Tensor, address: int, source: Argument) -> None:
    stream.launch(copy_kernel(y.dtype), y.size, y, layout([y.size], [1]), address, source, y.size)


@step(Transpose)
def _transpose(transpose: Transpose, x: Value) -> Step:
    def run(stream: Stream, y: Tensor, x: Tensor) -> None:
        strides = strides_of(x.shape)
        fill_from(stream, y, x.address, layout(y.shape, [strides[axis] for axis in transpose.axes]))

    return Step(run, copy_kernel(x.dtype))


@step(Expand)
def _expand(_: Expand, x: Value, shape: Value) -> Step:
    def run(stream: Stream, y: Tensor, x: Tensor, _: Array) -> None:
        fill_from(stream, y, x.address, broadcast_layout(x.shape, y.shape))

    return Step(run, copy_kernel(x.dtype))


@step(Slice)
def _slice(slice: Slice, x: Value, *_: Value) -> Step:
    def run(stream: Stream, y: Tensor, x: Tensor, starts: Array, _: Array) -> None:
        if y.size:  # or else the starts and steps may be anything
            strides = strides_of(x.shape)
            first = sum(start * stride for start, stride in zip(starts.tolist(), strides, strict=True))
            steps = [step * stride for step, stride in zip(slice.steps, strides, strict=True)]
            fill_from(stream, y, x.address_of(first), layout(y.shape, steps))

    return Step(run, copy_kernel(x.dtype))


@step(Concat)
def _concat(concat: Concat, first: Value, *_: Value) -> Step:
    kernel = copy_kernel(first.dtype)

    def run(stream: Stream, y: Tensor, *parts: Tensor) -> None:
        strides, place = strides_of(y.shape), 0
        for x in parts:
            address = y.address_of(place * strides[concat.axis])
            stream.launch(kernel, x.size, address, layout(x.shape, strides), x, layout([x.size], [1]), x.size)
            place += x.shape[concat.axis]

    return Step(run, kernel)


@step(Pad)
def _pad(pad: Pad, x: Value, *_: Value | None) -> Step:
    kernel = Kernel.of("pad", T=bits_of(x.dtype), kMode=_PAD_MODES.index(pad.mode))

    def run(stream: Stream, y: Tensor, x: Tensor, pads: Array, fill: Tensor | None) -> None:
        rank = len(x.shape)
        padding = rank, per_axis(x.shape), per_axis(y.shape), per_axis(pads.ravel()[:rank].tolist())
        stream.launch(kernel, y.size, y, y.size, x, fill, padding)

    return Step(run, kernel)
