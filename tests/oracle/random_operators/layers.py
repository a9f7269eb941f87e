"""Products, windows, norms, cells and losses."""

import math

import numpy as np

from tests.oracle.random_operators.dice import draws


@draws("FC FCTransposed")
def _fc(d):
    shape, filters = d.shape(2), d.sizes(d.int(1, 2))
    axis = d.int(1, len(shape) - 1)
    depth = [d.nearly(math.prod(shape[axis:]))]
    weights = [filters, depth] if d.type == "FC" else [depth, filters]
    bias = d.floats([d.nearly(math.prod(filters))])
    axis -= d.pick(0, len(shape))
    return d.op(d.floats(shape), d.floats(weights[0] + weights[1]), bias, axis=axis, axis_w=len(weights[0]))


@draws("FbFCPacked")
def _packed_fc(d):
    shape, filters, transposed = d.shape(2), d.int(1, 40), d.chance()
    axis = d.int(1, len(shape) - 1)
    weights = d.floats([filters, math.prod(shape[axis:])][:: -1 if transposed else 1])
    return d.op(d.floats(shape), weights, d.floats([filters]), axis=axis, setup="FbGemmPack" + "Transpose" * transposed)


@draws("MatMul")
def _matmul(d):
    rows, depth, columns = (d.sizes(d.int(1, 2)) for _ in range(3))
    trans_a, trans_b = d.flag(), d.flag()
    a, b = [rows, depth][:: -1 if trans_a else 1], [depth, columns][:: -1 if trans_b else 1]
    arguments = {"axis_a": len(a[0]), "axis_b": len(b[0]), "trans_a": trans_a, "trans_b": trans_b}
    return d.op(d.floats(a[0] + a[1]), d.floats(b[0] + b[1]), **arguments)


@draws("BatchMatMul")
def _batch_matmul(d):
    batch, (rows, depth, columns) = d.shape(0, 2), d.sizes(3)
    trans_a, trans_b, broadcast = d.flag(), d.flag(), d.flag()

    def operand(matrix, transposed):
        own = [d.pick(1, size) for size in batch[d.int(0, len(batch)) :]] if d.chance(0.4) else batch
        return d.floats([depth] if d.chance(0.15) else own + matrix[:: -1 if transposed else 1])

    a, b = operand([rows, depth], trans_a), operand([d.nearly(depth), columns], trans_b)
    if b.ndim == 1 and a.ndim > 1 and trans_a:  # Caffe2 would overrun its output
        b = b.reshape([1, -1] if trans_b else [-1, 1])
    return d.op(a, b, trans_a=trans_a, trans_b=trans_b, broadcast=broadcast)


@draws("ElementwiseLinear")
def _elementwise_linear(d):
    shape = d.shape(2)
    axis = d.int(1, len(shape) - 1)
    width = math.prod(shape[axis:])
    return d.op(d.floats(shape), d.floats([d.nearly(width)]), d.floats([width]), axis=axis)


@draws("DotProduct CosineSimilarity SquaredL2Distance L1Distance SigmoidCrossEntropyWithLogits")
def _paired(d):
    shape = d.shape(1, 3, empty="Sigmoid" not in d.type)
    return d.op(d.floats(shape), d.floats([*shape[:-1], d.nearly(shape[-1])]))


@draws("CrossEntropy LabelCrossEntropy")
def _cross_entropy(d):
    shape = d.shape(2, 2)
    labels = d.positive(shape) / 2.97 if d.type == "CrossEntropy" else d.indices(shape[:1], shape[1], np.int32)
    return d.op(d.positive(shape) / 3, labels)


@draws("SoftmaxWithLoss")
def _softmax_with_loss(d):
    (rows, classes), is_soft = d.shape(2, 2, empty=False), d.flag()
    labels = (
        d.rng.dirichlet([1] * classes, rows).astype(np.float32) if is_soft else d.indices([rows], classes, np.int32)
    )
    arguments = {"label_prob": is_soft, "scale": d.maybe(d.number(0.1, 2)), "average_by_batch_size": d.flag()}
    return d.op(d.floats([rows, classes]), labels, d.maybe(d.ints([rows], 0, 2, np.float32)), outputs=2, **arguments)


def _spell(d, name, values):
    """One of the ways to write these sizes."""
    sides = "tlbr" if name == "pad" else "hw"
    if len(values) != len(sides) or d.chance(0.3):
        return {name + "s": values}
    if len(set(values)) == 1:
        return {name: values[0]}
    return {f"{name}_{side}": value for side, value in zip(sides, values, strict=True)}


def _window(d, rank, legacy_pads):
    kernel = d.sizes(rank, 1, 4) if d.chance() else [d.int(1, 3)] * rank
    arguments = _spell(d, "kernel", kernel) | {"order": d.order(), "legacy_pad": d.pick(None, None, *legacy_pads)}
    if d.chance(0.7):
        # A longer stride could add a window that holds only padding.
        strides = [d.int(1, size if arguments["legacy_pad"] == 3 else 4) for size in kernel]
        arguments |= _spell(d, "stride", strides)
    if arguments["legacy_pad"] not in (1, 2) and d.chance(0.7):
        arguments |= _spell(d, "pad", [d.int(0, size - 1) for size in kernel * 2])
    return kernel, arguments


def _rank(d):
    return int(d.type[-2]) if d.type.endswith("D") else 2


@draws("Conv Conv1D Conv2D Conv3D ConvRelu")
def _conv(d):
    kernel, arguments = _window(d, _rank(d), (1, 2, 3))
    if not arguments["legacy_pad"] and d.chance(0.3):
        arguments |= _spell(d, "dilation", d.sizes(len(kernel), 1, 2))
    group, (depth, filters), order = d.pick(1, 1, 2, 3), d.sizes(2), arguments["order"]
    x = d.image(order, d.batch(), d.nearly(depth * group), d.sizes(len(kernel), 4, 10))
    weights = d.image(order, filters * group, depth, kernel) / 3
    biases = d.nearly(filters * group) if x.size else filters * group  # Caffe2 checks them only if it has work to do
    return d.op(x, weights, d.maybe(d.floats([biases])), group=group, **arguments)


@draws("ConvTranspose")
def _conv_transpose(d):
    kernel, arguments = _window(d, 2, (1, 2))
    if d.chance():
        arguments = {name: each for name, each in arguments.items() if not name.startswith("stride")}
        arguments |= {"strides": d.sizes(2, 3, 4)} | _spell(d, "adj", d.sizes(2, 0, 2))
    group, (depth, filters), order = d.pick(1, 1, 2, 3), d.sizes(2), arguments["order"]
    x, weights = (
        d.image(order, d.batch(), depth * group, d.sizes(2, 4, 7)),
        d.image(order, depth * group, filters, kernel),
    )
    return d.op(x, weights, d.maybe(d.floats([filters * group])), group=group, **arguments)


@draws(" ".join(kind + "Pool" + rank for kind in ("Max", "Average") for rank in ("", "1D", "2D", "3D")))
def _pool(d):
    kernel, arguments = _window(d, _rank(d), (1, 2, 3, 3))
    if d.chance(0.2):
        arguments = {"order": arguments["order"], "global_pooling": 1} | d.pick({}, _spell(d, "kernel", kernel))
    x = d.image(arguments["order"], d.batch(), d.int(1, 5), d.sizes(len(kernel), 4, 10))
    return d.op(x, count_include_pad=d.flag() if "Average" in d.type else None, **arguments)


def _channelled(d, channels, vectors, least_rank=1):
    order = d.order()
    x = d.image(order, d.batch(), channels, d.sizes(d.int(least_rank, 3)))
    return order, [x, *(d.positive([channels]) for _ in range(vectors))]


@draws("SpatialBN")
def _batch_norm(d):
    order, inputs = _channelled(d, d.int(1, 5), 4, 0)
    return d.op(*inputs, order=order, is_test=1, epsilon=d.maybe(d.number(0.001, 1)), in_place=0.3)


@draws("AffineChannel")
def _affine_channel(d):
    order, inputs = _channelled(d, d.int(1, 5), 2)
    return d.op(*inputs, order=order, in_place=0.3)


@draws("PRelu")
def _prelu(d):
    order, (x, slopes) = _channelled(d, d.int(1, 5), 1, 0)
    return d.op(x, d.pick(slopes, slopes[:1]), order=order)


@draws("GroupNorm InstanceNorm")
def _group_norm(d):
    group = d.int(1, 3)
    order, inputs = _channelled(d, d.nearly(group * d.int(1, 3)), 2)
    arguments = {"group": group} if d.type == "GroupNorm" else {}
    return d.op(
        *inputs, outputs=d.pick(1, 3) if inputs[0].size else 1, order=order, epsilon=d.number(0.05, 1), **arguments
    )


@draws("LayerNorm RMSNorm")
def _layer_norm(d):
    shape = d.shape(2)
    axis = d.int(1, len(shape) - 1)
    inputs, epsilon = [d.floats(shape), d.floats(shape[axis:]), d.floats(shape[axis:])], d.number(0.05, 1)
    axis -= d.pick(0, len(shape))
    if d.type == "RMSNorm":
        return d.op(*inputs, outputs=2, axis=axis, eps=d.maybe(epsilon))
    affine = d.flag()
    return d.op(*inputs[: 3 if affine else 1], outputs=3, axis=axis, epsilon=epsilon, elementwise_affine=affine)


@draws("LRN")
def _lrn(d):
    order = d.order()
    arguments = {name: d.number(0.1, 2) for name in ("alpha", "beta")} | {"bias": d.maybe(d.number(0.5, 2))}
    x = d.image(order, d.int(1, 3), d.int(1, 9), d.sizes(2))
    return d.op(x, outputs=d.int(1, 2), order=order, size=d.nearly(d.pick(1, 3, 5)), **arguments)


@draws("Softmax Normalize NormalizeL1")
def _along_an_axis(d):
    shape = d.shape(empty=d.type != "NormalizeL1")
    return d.op(d.floats(shape) * 4, axis=d.maybe(d.axis(len(shape))))


@draws("Glu")
def _glu(d):
    shape = [d.nearly(2 * size) for size in d.shape(1, 3)]
    return d.op(d.floats(shape), dim=d.maybe(d.int(-1, len(shape) - 1)))


@draws("LSTMUnit GRUUnit")
def _cell(d):
    batch, width, has_lengths = d.batch(), d.int(1, 9), d.flag()
    states, gates = (2, 4) if d.type == "LSTMUnit" else (1, 3)
    inputs = [*(d.floats([1, batch, width]) for _ in range(states)), d.floats([1, batch, d.nearly(gates * width)])]
    inputs += [None if has_lengths == 0 else d.lengths(d.nearly(batch)), d.ints([1], 0, 3, np.int32)]
    forget_bias = d.maybe(d.number()) if states == 2 else None
    return d.op(*inputs, outputs=states, sequence_lengths=has_lengths, drop_states=d.flag(), forget_bias=forget_bias)


@draws("SequenceMask")
def _sequence_mask(d):
    mode = d.pick("sequence", "sequence", "window", "upper", "lower", "upperdiag", "lowerdiag")
    shape, layout = d.shape(3, 3, empty=False), d.pick({}, {"axis": 2}, {"batch": 0, "axis": 2})
    if mode == "sequence" and d.chance(0.3):
        layout = {"repeat_from_axis": 2}
    rows = math.prod(shape["batch" in layout : layout.get("axis", 1)])
    marks = d.lengths(rows) if mode in ("sequence", "window") else None
    radius = d.int(0, 2) if mode == "window" else None
    return d.op(
        d.floats(shape), marks, mode=mode, radius=radius, fill_val=d.maybe(d.number()), grad=d.maybe(1), **layout
    )


@draws("SinusoidPositionEncoding")
def _position_encoding(d):
    arguments = {"alpha": d.maybe(d.number(10, 100)), "amplitude": d.maybe(d.number())}
    return d.op(d.ints(d.shape(2, 2), 1, 9, np.int32), embedding_size=d.int(1, 12), **arguments)
