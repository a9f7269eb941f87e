"""Padding and resizing images."""

from __future__ import annotations

from collections.abc import Callable

from doppio.formats.caffe2.operators.conventions import is_channels_last
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.caffe2.operators.windows import spelled_sizes
from doppio.formats.lowering import Operator
from doppio.graph import sizes
from doppio.graph.dtypes import float32, int64
from doppio.graph.sizes import Size
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.movement import Pad
from doppio.primitives.primitive import FLOATS, expect

_MAX_EXACT_RATIO = 256  # with terms up to this, float32 scales any real image size without rounding
_PAD_MODES = {"constant": Pad("constant"), "reflect": Pad("reflect"), "edge": Pad("edge")}


def image_pads(op: Operator) -> tuple[int, ...]:
    """The heads of all four axes, then their tails."""
    op.refuse("legacy_pad", unless=[0])
    expect({*spelled_sizes(op, "stride"), *spelled_sizes(op, "dilation")} <= {1}, "padding takes no stride or dilation")
    spelled_sizes(op, "kernel")  # which Caffe2 reads, and replaces
    pads = spelled_sizes(op, "pad", (0, 0, 0, 0))
    expect(len(pads) == 4 and min(pads) >= 0, f"expected 4 pads that are not negative, got {list(pads)}")
    return (0, *pads[:2], 0, 0, *pads[2:], 0) if is_channels_last(op) else (0, 0, *pads[:2], 0, 0, *pads[2:])


@lowers("PadImage")
def _pad_image(op: Operator) -> Value:
    x, pads, mode = op.input(0, FLOATS, rank=4), image_pads(op), op.text("mode", "constant", among=_PAD_MODES)
    if mode == "reflect":
        for axis, size in enumerate(x.shape):
            if widest := max(pads[axis::4]):
                ops.require(sizes.at_most(widest + 1, size), "cannot reflect {} cells on an axis of {}", widest, size)
    return ops.apply(_PAD_MODES[mode], x, ops.vector(pads), ops.constant(op.number("value", 0.0), x.dtype))


def _resize(op: Operator, channels: int, along_axis: Callable[[Value, int, Value, Size], Value]) -> Value:
    """`along_axis` takes a channels-last image, the axis, the scale and the new size."""
    x = ops.move_axis(op.input(0, [float32], rank=4), channels, 3)
    scales = ops.constant([op.number("height_scale", 1.0), op.number("width_scale", 1.0)], float32)
    if op.has_input(1):
        scales = ops.require_shape(op.input(1, [float32], rank=1), [2], "scales")
    ops.require(scales > 0, "the scales must be positive")
    for axis in 2, 1:
        scale = ops.reshape(ops.narrow(scales, 0, axis - 1, 1), ())
        x = along_axis(x, axis, scale, _scaled_size(x.shape[axis], scale))
    return ops.move_axis(x, 3, channels)


def _scaled_size(size: Size, scale: Value) -> Size:
    if scale.constant is not None and 0 < (number := float(scale.known_array())) <= _MAX_EXACT_RATIO:
        numerator, denominator = number.as_integer_ratio()
        if max(numerator, denominator) <= _MAX_EXACT_RATIO:
            return size * numerator // denominator
    scaled = ops.scalar(size, float32) * scale
    ops.require(scaled < 2**31, "a size of {} grows too large at that scale", size)
    return ops.cast(scaled, int64).elements()[0]


def _nearest(x: Value, axis: int, scale: Value, size: Size) -> Value:
    sources = ops.cast(ops.arange(size, float32) / scale, int64)
    return ops.gather(x, ops.minimum(sources, ops.scalar(x.shape[axis] - 1)), axis)


def _linear(x: Value, axis: int, scale: Value, size: Size) -> Value:
    """The first and the last cells of the result lie on those of x."""
    last = ops.scalar(x.shape[axis] - 1)
    places = ops.arange(size, float32) * (ops.cast(last, float32) / ops.maximum(ops.scalar(size - 1, float32), 1))
    before = ops.minimum(ops.cast(places, int64), last)
    share = ops.reshape(places - ops.cast(before, float32), (size, *[1] * (3 - axis)))
    return ops.gather(x, before, axis) * (1 - share) + ops.gather(x, ops.minimum(before + 1, last), axis) * share


@lowers("ResizeNearest", inputs=(1, 2))
def _resize_nearest(op: Operator) -> Value:
    return _resize(op, 3 if is_channels_last(op) else 1, _nearest)


@lowers("UpsampleBilinear", inputs=(1, 2))
def _resize_bilinear(op: Operator) -> Value:
    return _resize(op, 1, _linear)
