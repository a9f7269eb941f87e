"""Fills, strings, and operators that reshape or move elements."""

import math

import numpy as np

from tests.oracle.random_operators.dice import FLOAT, INDEX, draws


@draws("Alias Copy EnsureDense StopGradient Size IsEmpty HasElements FlattenToVec MergeDim NCHW2NHWC NHWC2NCHW")
def _of_any_tensor(d):
    shape = d.shape(3 if "2" in d.type else 1)
    return d.op(d.floats(shape) if "2" in d.type else d.tensor(shape))


@draws("AliasWithName")
def _alias_with_name(d):
    case = d.op(d.tensor(d.shape()), is_backward=0)
    case.ops[0].args["name"] = b"features"
    return case


@draws("Shape")
def _shape(d):
    shape = d.shape()
    return d.op(d.tensor(shape), axes=d.maybe([d.int(0, d.nearly(len(shape) - 1)) for _ in range(d.int(1, 3))]))


@draws("Reshape")
def _reshape(d):
    shape = d.shape()
    kept = d.int(0, len(shape))
    wanted = [d.pick(0, size) for size in shape[:kept]] + d.pick([-1], [math.prod(shape[kept:])], [-1, 2], [1, -1])
    given = d.maybe(np.array(wanted, d.pick(*INDEX)))
    return d.op(d.tensor(shape), given, outputs=2, shape=wanted if given is None else None, in_place=0.3)


@draws("ResizeLike")
def _resize_like(d):
    shape = d.shape()
    return d.op(d.tensor(shape), d.tensor([d.nearly(size) for size in reversed(shape)]))


@draws("Flatten")
def _flatten(d):
    shape = d.shape()
    return d.op(d.tensor(shape), axis=d.maybe(d.int(0, d.nearly(len(shape)))))


@draws("ExpandDims Squeeze")
def _ones(d):
    shape = [d.pick(1, 1, size) for size in d.shape()]
    return d.op(d.tensor(shape), dims=[d.int(0, d.nearly(len(shape) - 1)) for _ in range(d.int(1, 2))], in_place=0.3)


@draws("PrependDim")
def _prepend_dim(d):
    shape, count = d.shape(), d.int(1, 3)
    return d.op(d.tensor([d.nearly(shape[0] * count), *shape[1:]]), dim_size=count)


def _resized(shape, axis, size):
    resized = list(shape)
    resized[axis] = size
    return resized


@draws("Concat DepthConcat")
def _concat(d):
    shape, adds_axis, dtype = d.shape(), d.flag(), d.pick(FLOAT, *INDEX)
    axis = d.axis(len(shape) + bool(adds_axis))
    parts = [shape if adds_axis else _resized(shape, axis, d.int(0, 4)) for _ in range(d.int(1, 4))]
    arguments = {"axis": axis, "add_axis": adds_axis} if d.chance(0.8) else {"order": d.order()}
    return d.op(*(d.tensor(part, dtype) for part in parts), outputs=2, **arguments)


@draws("Split DepthSplit")
def _split(d):
    shape, count, style = d.shape(), d.int(1, 3), d.pick("even", "argument", "input", "add_axis")
    axis = d.axis(len(shape))
    parts = {"even": [d.int(1, 3)] * count, "add_axis": [1] * count}.get(style) or d.sizes(count, 0, 3)
    x, given = d.tensor(_resized(shape, axis, d.nearly(sum(parts)))), np.array(parts, np.int32)
    arguments = {"argument": {"split": parts}, "add_axis": {"add_axis": 1}}.get(style, {})
    return d.op(x, given if style == "input" else None, outputs=count, axis=axis, **arguments)


@draws("SplitByLengths")
def _split_by_lengths(d):
    shape, count, scales = d.shape(2), d.int(1, 3), d.flag()
    lengths, axis = d.lengths(count * d.int(1, 3), least=1), d.maybe(d.axis(len(shape)))
    x = d.floats(_resized(shape, 1 if axis is None else axis, d.nearly(int(lengths.sum()) * (2 if scales else 1))))
    return d.op(x, lengths, outputs=count, axis=axis, use_scaling_lengths=scales)


@draws("Slice")
def _slice(d):
    shape = d.shape()
    count = d.int(1, len(shape))
    starts, ends = [0] * count, [d.pick(-1, size, 99) for size in shape[:count]]
    for _ in range(1 + d.chance(0.1)):
        axis = d.int(0, count - 1)
        bounds = sorted(d.sizes(2, 0, shape[axis] + 1), reverse=d.chance(0.1))
        starts[axis], ends[axis] = (bound - d.pick(0, shape[axis] + 1) for bound in bounds)
    if d.chance():
        return d.op(d.tensor(shape), starts=starts, ends=ends)
    return d.op(d.tensor(shape), *np.array([starts, ends], d.pick(*INDEX)))


@draws("Tile")
def _tile(d):
    shape = d.shape()
    tiles, axis, given = d.int(1, 3), d.axis(len(shape)), d.int(0, 2)
    inputs = np.array([[tiles], [axis]], d.pick(*INDEX))[:given]
    return d.op(d.tensor(shape), *inputs, tiles=None if given else tiles, axis=None if given == 2 else axis)


@draws("NumpyTile")
def _numpy_tile(d):
    shape = d.shape(1, 3)
    return d.op(d.floats(shape), d.ints(len(shape), 1, 3, np.int64))


@draws("Expand")
def _expand(d):
    shape = d.shape(empty=False)
    own, wanted = ([d.pick(1, size, size) for size in shape[d.int(0, len(shape) - 1) :]] for _ in range(2))
    return d.op(d.tensor(own), np.array([-1 if d.chance(0.1) else d.nearly(size) for size in wanted]))


@draws("Transpose")
def _transpose(d):
    shape = d.shape(1, 5)
    return d.op(d.tensor(shape), axes=d.maybe(d.rng.permutation(len(shape))))


@draws("ChannelShuffle")
def _channel_shuffle(d):
    order, group = d.order(), d.int(1, 3)
    x = d.image(order, d.int(1, 3), d.nearly(group * d.int(1, 4)), d.sizes(d.int(1, 3)))
    return d.op(x, order=order, group=group)


@draws("SpaceToBatch BatchToSpace")
def _space_and_batch(d):
    block, pad = d.int(2, 3), d.int(0, 1)
    batch, channels, height, width = d.sizes(4, 2, 3)
    spread = [batch, channels, height * block - 2 * pad, width * block - 2 * pad]
    shape = spread if d.type == "SpaceToBatch" else [batch * block * block, channels, height, width]
    return d.op(d.floats(shape), block_size=block, pad=pad)


def _filled_shape(d, shape):
    """The input and the arguments that ask for this shape."""
    cut = d.int(0, len(shape))
    if d.chance(0.3):
        return None, {"shape": shape}
    if cut and d.chance():
        return np.array(shape[:cut], np.int64), {"extra_shape": shape[cut:], "input_as_shape": 1}
    return d.tensor(shape[:cut]), {"extra_shape": shape[cut:]}


@draws("ConstantFill")
def _constant_fill(d):
    source, arguments = _filled_shape(d, d.shape(0))
    dtype, value = d.pick((None, 1.5), (None, 7), (1, -2.5), (2, -3), (5, 1), (6, 200), (9, -9), (13, 0.25), (4, "ab"))
    return d.op(source, dtype=dtype, value=d.maybe(value), **arguments)


@draws("Float16ConstantFill")
def _half_fill(d):
    return d.op(shape=d.shape(empty=False), value=d.maybe(d.number()))


@draws("RangeFill GivenTensorFill GivenTensorIntFill GivenTensorInt16Fill GivenTensorInt64Fill GivenTensorBoolFill")
def _given_fill(d):
    shape = d.shape(0)
    source, arguments = _filled_shape(d, shape)
    values = d.floats(shape) if d.type == "GivenTensorFill" else d.ints(shape, 0, 1 if "Bool" in d.type else 999)
    return d.op(source, values=None if d.type == "RangeFill" else values.ravel(), **arguments)


@draws("Range")
def _range(d):
    step = d.pick(-3, -1, 1, 2, 3)
    start = d.int(-4, 4)
    bounds = [start, start + d.int(0, 9) * np.sign(step), step] if d.chance() else d.sizes(d.int(1, 2), -3, 9)
    dtype = d.pick(FLOAT, *INDEX)
    return d.op(*(np.array(bound * (0.75 if dtype is FLOAT else 1), dtype) for bound in bounds))


@draws("StringPrefix StringSuffix StringStartsWith StringEndsWith StringEquals")
def _of_strings(d):
    name = {"StringStartsWith": "prefix", "StringEndsWith": "suffix", "StringEquals": "text"}.get(d.type, "length")
    value = d.maybe(d.int(0, 5)) if name == "length" else d.pick("", "a", "ab")
    return d.op(d.strings(d.shape(1, 2, empty=False)), **{name: value})


@draws("StringJoin")
def _string_join(d):
    shape = d.shape(1, 2, empty=False)
    x = d.pick(d.strings(shape), d.tensor(shape), d.floats(shape) * 1e7, d.bools(shape))
    return d.op(x, delimiter=d.maybe("; "), axis=d.maybe(d.int(0, len(shape) - 1)))
