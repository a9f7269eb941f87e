"""Convolutions and pooling, over up to three spatial axes."""

from __future__ import annotations

import math

from doppio.primitives.elementwise import NO_ACTIVATION
from doppio.primitives.graph import Value
from doppio.primitives.windows import LRN, Conv, ConvTranspose, Pool, Window
from doppio.runtime.cuda.blas import DATA_TYPES, Matrices
from doppio.runtime.cuda.kernels import Argument, Kernel
from doppio.runtime.cuda.memory import Tensor
from doppio.runtime.cuda.steps.products import finish, needs_product
from doppio.runtime.cuda.steps.step import Step, bits_of, epilogue, step, with_epilogue
from doppio.runtime.cuda.stream import Stream

_MAX_RANK = 3
_UNIT_AXIS = (1, 1, 1, 1, 1, 0, 0)
_MAX_UNFOLDED_BYTES = 256 << 20  # more pixels than fit are multiplied in several parts


def _geometry(window: Window, x: Tensor, y: Tensor) -> Argument:
    """A `Window`."""
    spatial = x.shape[1:-1]
    fields = spatial, y.shape[1:-1], window.kernel, window.strides, window.dilations, window.resolved_pads(spatial)
    return [_UNIT_AXIS] * (_MAX_RANK - window.rank), list(zip(*fields, strict=True))


@step(Conv)
def _conv(conv: Conv, x: Value, weights: Value, *_: Value | None) -> Step | None:
    if conv.window.rank > _MAX_RANK or x.dtype not in DATA_TYPES:
        return None
    return _depthwise(conv, x) if conv.groups > 1 and weights.shape[-1] == 1 else _as_product(conv, x)


def _depthwise(conv: Conv, x: Value) -> Step:
    kernel = with_epilogue("conv_depthwise", x.dtype, conv.activation)

    def run(stream: Stream, y: Tensor, x: Tensor, weights: Tensor, *addends: Tensor | None) -> None:
        stored = epilogue(y, addends[0], addends[1], conv.activation)
        stream.launch(kernel, y.size, stored, x, weights, _geometry(conv.window, x, y), conv.groups)

    return Step(run, kernel)


def _as_product(conv: Conv, x: Value) -> Step:
    """A row for each output pixel, and a product for each group."""
    window, groups = conv.window, conv.groups
    unfold = Kernel.of("unfold", T=bits_of(x.dtype))
    pointwise = {*window.kernel, *window.strides} == {1} and not any(window.pads)  # the pixels are the rows already

    def multiply(stream: Stream, y: Tensor, first_pixel: int, pixels: int, rows: Tensor, weights: Tensor) -> None:
        filters, depth = weights.shape[0], math.prod(weights.shape[1:])
        stream.blas.multiply(
            y.dtype,
            Matrices(y.address_of(first_pixel * filters), filters, filters // groups),
            Matrices(rows.address, groups * depth, depth),
            Matrices(weights.address, depth, filters // groups * depth, transposed=True),
            (pixels, filters // groups, depth),
            groups,
        )

    def unfold_and_multiply(stream: Stream, y: Tensor, x: Tensor, weights: Tensor) -> None:
        pixels, channels = math.prod(y.shape[:-1]), x.shape[-1]
        row_length = math.prod(window.kernel) * channels
        part = max(1, min(pixels, _MAX_UNFOLDED_BYTES // (row_length * x.dtype.numpy.itemsize)))
        rows, geometry = stream.empty(x.dtype, (part, row_length)), _geometry(window, x, y)
        for first in range(0, pixels, part):
            count = min(part, pixels - first)
            items = count * channels
            stream.launch(unfold, items, rows, items, x, geometry, first, channels, channels // groups)
            multiply(stream, y, first, count, rows, weights)

    def run(stream: Stream, y: Tensor, x: Tensor, weights: Tensor, *addends: Tensor | None) -> None:
        if needs_product(stream, y, weights.shape[-1]):
            if pointwise:
                multiply(stream, y, 0, math.prod(y.shape[:-1]), x, weights)
            else:
                unfold_and_multiply(stream, y, x, weights)
        finish(stream, y, addends[0], addends[1], conv.activation)

    return Step(run, unfold, with_epilogue("finish", x.dtype, conv.activation))


@step(ConvTranspose)
def _conv_transpose(conv: ConvTranspose, x: Value, *_: Value | None) -> Step | None:
    if conv.window.rank > _MAX_RANK:
        return None
    kernel = with_epilogue("conv_transposed", x.dtype, NO_ACTIVATION)

    def run(stream: Stream, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor | None) -> None:
        stored = epilogue(y, bias, None, NO_ACTIVATION)
        stream.launch(kernel, y.size, stored, x, weights, _geometry(conv.window, x, y), conv.groups, weights.shape[-1])

    return Step(run, kernel)


@step(Pool)
def _pool(pool: Pool, x: Value) -> Step | None:
    if pool.window.rank > _MAX_RANK:
        return None
    kernel = Kernel.of("pool", T=x.dtype, kAverages=pool.op == "average", kCountsPads=pool.counts_pads)

    def run(stream: Stream, y: Tensor, x: Tensor) -> None:
        stream.launch(kernel, y.size, y, y.size, x, _geometry(pool.window, x, y), x.shape[-1])

    return Step(run, kernel)


@step(LRN)
def _lrn(lrn: LRN, x: Value) -> Step:
    kernel = Kernel.of("lrn", T=x.dtype)

    def run(stream: Stream, y: Tensor, scales: Tensor, x: Tensor) -> None:
        factors = float(lrn.alpha), float(lrn.beta), float(lrn.bias)
        stream.launch(kernel, y.size, y, scales, y.size, x, x.shape[-1], lrn.size, factors)

    return Step(run, kernel)
