"""Convolutions and pools."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence

from doppio.formats.caffe2.operators.conventions import from_channels_last, to_channels_last
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import Operator
from doppio.graph import sizes
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.primitive import FLOATS, expect
from doppio.primitives.windows import Conv, ConvTranspose, Pool, Window


class _LegacyPad(enum.IntEnum):
    NONE = 0
    VALID = 1
    SAME = 2
    CAFFE_POOLING = 3


def _in_every_rank(stem: str) -> list[str]:
    return [stem + suffix for suffix in ("", "1D", "2D", "3D")]


def spelled_sizes(op: Operator, name: str, default: Sequence[int] = ()) -> tuple[int, ...]:
    """Sizes given as a list, then as one number for two axes, or else side by side if no side is missing."""
    sides = [op.integer(f"{name}_{side}", None) for side in ("tlbr" if name == "pad" else "hw")]
    listed = op.integers(name + "s", ())
    if op.has(name):
        return (*listed, *[op.integer(name)] * len(sides))[: len(sides)]
    given = [side for side in sides if side is not None]
    return (*listed, *(given if len(given) == len(sides) else ())) or tuple(default)


def _legacy_pad(op: Operator) -> _LegacyPad:
    mode = op.integer("legacy_pad", 0)
    expect(0 <= mode < len(_LegacyPad), f"argument 'legacy_pad': expected 0 to 3, got {mode}")
    if mode in (_LegacyPad.VALID, _LegacyPad.SAME):
        explicit = any(map(op.has, ("pad", "pads", "pad_t", "pad_l", "pad_b", "pad_r")))
        expect(not explicit, f"pads cannot be given together with 'legacy_pad' {mode}")
    return _LegacyPad(mode)


def _stated_window(op: Operator, *, dilates: bool = True) -> Window:
    op.ignore("float16_compute")  # only GPUs heed it
    kernel = spelled_sizes(op, "kernel")
    expect(bool(kernel), "argument 'kernel' is required")
    ones = (1,) * len(kernel)
    pads = spelled_sizes(op, "pad", (0,) * 2 * len(kernel))
    window = Window(
        kernel, spelled_sizes(op, "stride", ones), spelled_sizes(op, "dilation", ones) if dilates else ones, pads
    )
    expect(min(pads) >= 0, f"pads cannot be negative, got {list(pads)}")
    return window


def _image(op: Operator, window: Window) -> Value:
    return to_channels_last(op, op.input(0, FLOATS, rank=window.rank + 2))


def _apply_legacy_pad(op: Operator, window: Window, x: Value) -> tuple[Window, Value]:
    mode = _legacy_pad(op)
    if mode in (_LegacyPad.NONE, _LegacyPad.VALID):
        return window, x
    expect(max(window.dilations) == 1, f"dilation cannot be used together with 'legacy_pad' {mode}")
    axes = list(zip(window.kernel, window.strides, window.pads, strict=False))
    if mode == _LegacyPad.CAFFE_POOLING:
        # A longer tail rounds the count up. Beside a head, it stops short of a window that holds only padding.
        tails = [min(head + stride, kernel) - 1 if head else stride - 1 for kernel, stride, head in axes]
        return dataclasses.replace(window, pads=(*window.pads[: window.rank], *tails)), x
    for axis, (kernel, stride, _) in enumerate(axes, start=1):
        if stride > kernel + 1:  # windows that leave cells over are centred, by a negative pad
            skipped = sizes.maximum((x.shape[axis] - 1) % stride + 1 - kernel, 0) // 2
            x = ops.narrow(x, axis, skipped, x.shape[axis] - skipped)
    return dataclasses.replace(window, padding="same_upper"), x


def _bias(op: Operator) -> Value | None:
    return op.optional_input(2, FLOATS, rank=1)


@lowers(*_in_every_rank("Conv"), "ConvRelu", inputs=(2, 3))
def _conv(op: Operator) -> Value:
    op.refuse("global_pooling", unless=[0])
    window = _stated_window(op)
    window, x = _apply_legacy_pad(op, window, _image(op, window))
    weights = to_channels_last(op, op.input(1, FLOATS, rank=x.rank))
    y = ops.apply(Conv(window, op.integer("group", 1)), x, weights, _bias(op), None)
    return from_channels_last(op, ops.activate(y, "relu") if op.type == "ConvRelu" else y)


@lowers("ConvTranspose", inputs=(2, 3))
def _conv_transpose(op: Operator) -> Value:
    expect(_legacy_pad(op) != _LegacyPad.CAFFE_POOLING, "'legacy_pad' 3 is only for pooling")
    window, groups = _stated_window(op, dilates=False), op.integer("group", 1)
    extras = spelled_sizes(op, "adj", (0,) * window.rank)
    fits = len(extras) == window.rank and all(0 <= a <= b for a, b in zip(extras, window.strides, strict=True))
    expect(fits, f"adj: expected sizes up to the strides {list(window.strides)}, got {list(extras)}")
    tails = [tail - extra for tail, extra in zip(window.pads[window.rank :], extras, strict=True)]
    window = dataclasses.replace(window, pads=(*window.pads[: window.rank], *tails))
    x = _image(op, window)
    expect(groups > 0, f"the number of groups must be positive, got {groups}")
    weights = ops.swap_channels(to_channels_last(op, op.input(1, FLOATS, rank=x.rank)), groups)
    return from_channels_last(op, ops.apply(ConvTranspose(window, groups), x, weights, _bias(op)))


@lowers(*_in_every_rank("MaxPool"), *_in_every_rank("AveragePool"))
def _pool(op: Operator) -> Value:
    takes_max = op.type.startswith("Max")
    counts_pads = not takes_max and op.flag("count_include_pad")
    expect(set(spelled_sizes(op, "dilation")) <= {1}, "pooling takes no dilation")
    if op.flag("global_pooling"):
        return _global_pool(op, takes_max)
    window = _stated_window(op)
    inside = all(pad < kernel for pad, kernel in zip(window.pads, window.kernel * 2, strict=True))
    expect(inside, f"the pads {list(window.pads)} must be smaller than the kernel {list(window.kernel)}")
    window, x = _apply_legacy_pad(op, window, _image(op, window))
    _refuse_empty_windows(window, x)
    return from_channels_last(op, ops.apply(Pool("max" if takes_max else "average", window, counts_pads), x))


def _refuse_empty_windows(window: Window, x: Value) -> None:
    """Rounding the count up can put the last window beyond the image, where Caffe2's answer is arbitrary."""
    spatial = x.shape[1:-1]
    for axis, (size, count) in enumerate(zip(spatial, window.output_sizes(spatial), strict=True)):
        if window.pads[window.rank + axis] >= window.kernel[axis]:
            start = (count - 1) * window.strides[axis] - window.pads[axis]
            message = "'legacy_pad' 3 starts a window at {}, beyond a size of {}"
            ops.require(sizes.at_most(start + 1, size), message, start, size)


def _global_pool(op: Operator, takes_max: bool) -> Value:
    plain = set(spelled_sizes(op, "stride")) <= {1} and not any(spelled_sizes(op, "pad"))
    expect(plain, "global pooling takes neither strides nor pads")
    _legacy_pad(op)
    spatial_rank = len(spelled_sizes(op, "kernel")) or (int(op.type[-2]) if op.type.endswith("D") else 2)
    x = to_channels_last(op, op.input(0, FLOATS, usual_rank=spatial_rank + 2))
    return from_channels_last(op, ops.reduce("max" if takes_max else "mean", x, range(1, x.rank - 1), keep=True))
