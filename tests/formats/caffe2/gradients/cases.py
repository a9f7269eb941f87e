"""Operators to differentiate: at least one case for each rule that computes something."""

from dataclasses import dataclass

import numpy as np

import doppio
from doppio.cli.convert import convert
from doppio.formats.caffe2 import minidb
from doppio.formats.caffe2.saliency import add_input_gradients
from doppio.formats.reading import read_bundle
from tests.bundles import workspace_after
from tests.corpus import BUNDLES

STEP = 4e-3  # of finite differences; inputs lie further than this from each other and from every kink


class Positive(tuple):
    """The shape of an input that must be positive."""


@dataclass
class Case:
    """An input given as a shape is random and is differentiated; one given as an array is neither."""

    type: str
    inputs: tuple
    outputs: int
    args: dict

    def __str__(self):
        return "-".join([self.type, *(f"{name}={value}" for name, value in self.args.items())])

    @property
    def variables(self):
        return [f"x{slot}" for slot, given in enumerate(self.inputs) if isinstance(given, tuple)]

    def feed(self):
        random, feed = np.random.default_rng(0), {}
        for slot, given in enumerate(self.inputs):
            if isinstance(given, tuple):
                ranks = random.permutation(np.prod(given, dtype=int)).reshape(given)
                spacing = 0.25 if ranks.size < 16 else 0.05
                start = 0.5 if isinstance(given, Positive) else -(ranks.size // 2) * spacing
                given = np.asarray(start + ranks * spacing + 0.0125 * (slot % 3 + 1), np.float32)
            feed[f"x{slot}"] = given
        y0 = workspace_after(self.net(), feed | {"weights": np.float32(1)}).fetch("y0")
        return feed | {"weights": random.uniform(0.5, 1.5, y0.shape).astype(np.float32)}

    def net(self):
        """Gives `y`: the first output, with each element weighted differently so that no error cancels out."""
        net = doppio.Net("case", external_outputs=["y"])
        inputs = [f"x{slot}" for slot in range(len(self.inputs))]
        outputs = [f"y{slot}" for slot in range(self.outputs)]
        if self.type == "FbFCPacked":
            inputs[1] = net.FbGemmPack("x1", "packed")
        getattr(net, self.type)(inputs, outputs, **self.args)
        net.Mul(["y0", "weights"], "y")
        return net

    def saliency_net(self):
        net = self.net()
        add_input_gradients(net, [("y", x) for x in self.variables])
        return net


def nudged(feed, name):
    """Two feeds for each element of the input `name`: one step up, one step down."""
    for index in np.ndindex(feed[name].shape):
        for step in STEP, -STEP:
            array = feed[name].copy()
            array[index] += step
            yield feed | {name: array}


def assert_is_slope(gradient, ys, label=""):
    """`ys` are the outputs for the feeds of `nudged`."""
    ys = np.array(ys, np.float64).reshape(gradient.size, 2, -1)
    slopes = (ys[:, 0] - ys[:, 1]).sum(axis=1) / (2 * STEP)
    assert np.abs(slopes).max() > 0, label
    np.testing.assert_allclose(gradient.ravel(), slopes, atol=3e-3 * np.abs(slopes).max(), err_msg=label)


def case(op_type, *inputs, outputs=1, **args):
    return Case(op_type, inputs, outputs, args)


def i32(*values):
    return np.array(values, np.int32)


def f32(*values):
    return np.array(values, np.float32)


def quantized_rows(trailer_type):
    codes = np.arange(20, dtype=np.uint8).reshape(5, 4) * 11
    return np.hstack([codes, np.tile(np.array([0.0625, -1], trailer_type).view(np.uint8), (5, 1))])


IMAGE, NHWC, ROWS, CUBE = (2, 4, 4, 3), {"order": "NHWC"}, (3, 5), (2, 3, 4)
IDS, LENGTHS = i32(4, 0, 2, 2, 1, 4), i32(2, 0, 3, 1)
UNARY = "Abs Cos Elu Erf Exp Gelu HardSigmoid LeakyRelu Negative Relu Selu Sigmoid Sin Softplus Softsign Sqr Swish Tanh"

CASES = [
    case("FC", CUBE, (5, 12), (5,)),
    case("FC", CUBE, (5, 1, 2, 2), (5,), axis=2, axis_w=2),
    case("FCTransposed", CUBE, (12, 5), (5,)),
    case("FbFCPacked", CUBE, np.linspace(-1, 1, 20, dtype=np.float32).reshape(5, 4), (5,), axis=2),
    *(case(name, ROWS, ROWS) for name in ["DotProduct", "CosineSimilarity", "SquaredL2Distance", "L1Distance"]),
    case("ElementwiseLinear", CUBE, (12,), (12,)),
    case("ElementwiseLinear", CUBE, (4,), (4,), axis=2),
    case("MatMul", (2, 3), (3, 4)),
    case("MatMul", (3, 2), (3, 4), trans_a=1),
    case("MatMul", (2, 3), (4, 3), trans_b=1),
    case("MatMul", (3, 2), (4, 3), trans_a=1, trans_b=1),
    case("MatMul", CUBE, (2, 2, 5), axis_a=2, axis_b=2),
    case("MatMul", CUBE, (2, 2, 6), axis_a=2, axis_b=2, trans_a=1, trans_b=1),
    case("BatchMatMul", CUBE, (2, 4, 5)),
    case("BatchMatMul", CUBE, (2, 3, 5), trans_a=1),
    case("BatchMatMul", CUBE, (2, 5, 4), trans_b=1),
    case("BatchMatMul", CUBE, (2, 5, 3), trans_a=1, trans_b=1),
    case("BatchMatMul", (2, 1, 3, 4), (3, 4, 2), broadcast=1),
    case("Conv", IMAGE, (2, 4, 3, 3), (2,), kernel=3, pad=1),
    case("Conv", (1, 2, 6, 7), (3, 2, 2, 3), kernels=[2, 3], strides=[3, 2], pads=[1, 0, 0, 1]),
    case("Conv", (2, 4, 5, 4), (6, 2, 2, 2), (6,), kernel=2, group=2, dilation=2),
    case("Conv", (1, 3, 6, 5), (3, 1, 3, 3), kernel=3, group=3, stride=2, legacy_pad=2),
    case("Conv", (2, 4, 3, 4), (2, 2, 2, 2), (2,), kernel=2, group=2, stride=2, pad=1, **NHWC),
    case("Conv", IMAGE, (2, 4, 1, 1), kernel=1, pad=2, stride=2),
    case("Conv1D", (2, 2, 7), (3, 2, 3), (3,), kernels=[3], strides=[2]),
    case("Conv3D", (1, 2, 3, 4, 3), (2, 2, 2, 2, 2), (2,), kernels=[2, 2, 2], strides=[1, 2, 1]),
    case("ConvTranspose", IMAGE, (4, 2, 3, 3), (2,), kernel=3, stride=2, pad=1, adj=1),
    case("ConvTranspose", (1, 3, 2, 4), (4, 2, 2, 3), kernel=2, stride=3, group=2, **NHWC),
    case("MaxPool", (2, 2, 5, 6), kernel=3, stride=2, pad=1),
    case("MaxPool", (1, 2, 6, 6), kernel=3, stride=2, legacy_pad=3),
    case("MaxPool", IMAGE, kernel=2, **NHWC),
    case("MaxPool", IMAGE, global_pooling=1),
    case("MaxPool1D", (2, 2, 8), kernels=[2], strides=[3]),
    case("AveragePool", (2, 2, 5, 6), kernel=3, stride=2, pad=1),
    case("AveragePool", (1, 2, 5, 6), kernel=3, stride=2, pad=1, count_include_pad=1),
    case("AveragePool", (1, 2, 6, 6), kernel=3, stride=2, legacy_pad=3),
    case("AveragePool", (1, 6, 5, 2), kernel=3, stride=2, legacy_pad=2, **NHWC),
    case("AveragePool", IMAGE, global_pooling=1),
    case("AveragePool3D", (1, 2, 3, 4, 3), kernels=[2, 2, 2]),
    case("SpatialBN", IMAGE, (4,), (4,), f32(0, 1, -1, 2), f32(1, 2, 0.5, 3), is_test=1, epsilon=0.1),
    case("SpatialBN", IMAGE, (3,), (3,), f32(0, 1, -1), f32(1, 2, 0.5), is_test=1, **NHWC),
    case("SpatialBN", (4, 3), (3,), (3,), f32(0, 1, -1), f32(1, 2, 0.5), is_test=1),
    case("AffineChannel", IMAGE, f32(1, 2, -1, 3), f32(0, 1, 2, 3)),
    case("AffineChannel", IMAGE, (3,), (3,), is_learnable=1, **NHWC),
    case("LayerNorm", CUBE, outputs=3, epsilon=0.1),
    case("LayerNorm", CUBE, (4,), (4,), outputs=3, axis=2, elementwise_affine=1),
    case("GroupNorm", IMAGE, (4,), (4,), outputs=3, group=2),
    case("GroupNorm", (2, 3, 2, 4), (4,), (4,), group=2, is_test=1, epsilon=0.1, **NHWC),
    case("InstanceNorm", IMAGE, (4,), (4,), epsilon=0.1),
    case("InstanceNorm", IMAGE, (3,), (3,), outputs=3, **NHWC),
    case("LRN", IMAGE, outputs=2, size=3, alpha=0.5, beta=0.75, bias=2.0),
    case("LRN", IMAGE, size=5, alpha=0.3, beta=0.5, **NHWC),
    case("Normalize", CUBE),
    case("Normalize", CUBE, axis=1),
    case("Softmax", CUBE),
    case("Softmax", CUBE, axis=-1),
    case("Dropout", ROWS, outputs=2, is_test=1),
    case("PRelu", IMAGE, (4,)),
    case("PRelu", IMAGE, (3,), **NHWC),
    case("PRelu", ROWS, (1,)),
    *(case(op_type, ROWS) for op_type in UNARY.split()),
    *(case(op_type, Positive(ROWS)) for op_type in ["Log", "Rsqrt", "Sqrt"]),
    case("ReluN", ROWS, n=1.0),
    case("Elu", ROWS, alpha=0.5),
    case("Selu", ROWS, alpha=0.5, scale=2.0),
    case("LeakyRelu", ROWS, alpha=0.3),
    case("HardSigmoid", ROWS, alpha=1.0, beta=0.25),
    case("Gelu", ROWS, fast_gelu=1),
    case("Logit", ROWS, eps=0.1),
    case("Clip", ROWS, min=-0.5, max=1.0),
    case("Clip", ROWS, min=0.0),
    case("Scale", ROWS, scale=-3.0),
    case("Pow", ROWS, exponent=3.0),
    case("Pow", Positive(ROWS), ROWS),
    case("Pow", Positive(CUBE), (3,), broadcast=1, axis=1),
    *(case(op_type, (2, 1, 4), Positive((3, 1))) for op_type in ["Add", "Sub", "Mul", "Div"]),
    *(case(op_type, CUBE, Positive((3,)), broadcast=1, axis=1) for op_type in ["Add", "Sub", "Mul", "Div"]),
    case("Mul", CUBE, (1,), broadcast=1),
    *(case(op_type, ROWS, ROWS, ROWS) for op_type in ["Sum", "Mean", "Max", "Min"]),
    case("Where", np.array([True, False, True]), ROWS, ROWS, broadcast_on_rows=1),
    case("Cast", ROWS, to=1, from_type=1),
    *(case(f"Reduce{kind}", CUBE, axes=[0, 2], keepdims=0) for kind in ["Sum", "Mean", "Max", "Min", "L1", "L2"]),
    case("ReduceMean", CUBE),
    case("ReduceMax", CUBE, axes=[-1]),
    *(
        case(f"Reduce{side}{kind}", CUBE, num_reduce_dim=2)
        for side in ["Front", "Back"]
        for kind in ["Sum", "Mean", "Max"]
    ),
    *(case(f"ReduceFront{kind}", (3, 4), i32(1, 3, 2, 3)) for kind in ["Sum", "Mean", "Max"]),
    *(case(f"ReduceBack{kind}", CUBE, i32(1, 4, 2, 3, 4, 1)) for kind in ["Sum", "Mean", "Max"]),
    case("AveragedLoss", (5,)),
    case("LabelCrossEntropy", Positive(ROWS), i32(4, 0, 2)),
    case("SumElements", CUBE),
    case("SumElements", CUBE, average=1),
    *(case(op_type, IMAGE) for op_type in ["Alias", "Copy", "FlattenToVec", "NCHW2NHWC", "NHWC2NCHW", "Transpose"]),
    case("Transpose", CUBE, axes=[1, 2, 0]),
    case("Flatten", CUBE, axis=2),
    case("ResizeLike", CUBE, np.zeros((4, 6), np.float32)),
    case("Reshape", CUBE, outputs=2, shape=[0, 2, -1]),
    case("Squeeze", (2, 1, 3), dims=[1]),
    case("ExpandDims", ROWS, dims=[0, 2]),
    case("ChannelShuffle", (2, 6, 2, 2), group=2),
    case("ChannelShuffle", (2, 2, 2, 6), group=3, **NHWC),
    case("PadImage", (1, 2, 3, 4), pad=1, value=2.0),
    case("PadImage", (1, 2, 3, 4), pads=[2, 0, 1, 3], mode="reflect"),
    case("PadImage", (1, 3, 4, 2), pads=[2, 0, 1, 3], mode="edge", **NHWC),
    case("ResizeNearest", (1, 2, 3, 4), height_scale=2.0, width_scale=1.5),
    case("ResizeNearest", (1, 3, 4, 2), f32(1.7, 0.5), **NHWC),
    case("UpsampleBilinear", (1, 2, 3, 4), height_scale=2.0, width_scale=1.5),
    case("Expand", (3, 1), np.array([2, 3, 4])),
    case("Tile", CUBE, tiles=3, axis=1),
    case("Tile", CUBE, i32(2), i32(2)),
    case("Slice", CUBE, starts=[0, 0, 1], ends=[-1, -1, -2]),
    case("Slice", CUBE, i32(0, 1, 0), i32(-1, 2, -1)),
    case("Concat", CUBE, (2, 1, 4), outputs=2),
    case("Concat", ROWS, ROWS, outputs=2, axis=1, add_axis=1),
    case("Split", CUBE, outputs=2, axis=1, split=[2, 1]),
    case("Split", CUBE, outputs=3, axis=1, add_axis=1),
    case("Gather", (5, 3), IDS),
    case("Gather", (5, 3), IDS, dense_gradient=1),
    case("Gather", CUBE, i32(3, 0, 3, 1).reshape(2, 2), axis=2),
    case("BatchGather", (2, 5, 2), IDS),
    case("SparseLengthsSum", (5, 3), IDS, LENGTHS),
    case("SparseLengthsMean", (5, 3), IDS, LENGTHS),
    case("SparseLengthsWeightedSum", (5, 3), f32(1, 2, 3, 4, 5, 6), IDS, LENGTHS),
    case("SparseLengthsWeightedSum", (5, 3), (6,), IDS, LENGTHS, grad_on_weights=1),
    case("SparseLengthsWeightedSumFused8BitRowwise", quantized_rows(np.float32), (6,), IDS, LENGTHS),
    case("SparseLengthsWeightedSumFused4BitRowwise", quantized_rows(np.float16), (6,), IDS, LENGTHS),
    case("LengthsSum", (6, 2, 2), LENGTHS),
    case("LengthsMean", (6, 3), LENGTHS),
    case("LengthsWeightedSum", (6, 3), f32(1, 2, 3, 4, 5, 6), LENGTHS),
    case("LengthsWeightedSum", (6, 2, 2), (6,), LENGTHS, grad_on_weights=1),
    case("SortedSegmentSum", (6, 3), i32(0, 0, 1, 2, 2, 2)),
    case("UnsortedSegmentSum", (6, 3), IDS),
]

# Bundle, output and input.
SALIENCIES = [
    ("mlp", "fc2", "data"),
    ("mlp_fp16_packed", "y", "data"),
    ("dlrm_small", "prob", "dense"),
    ("dlrm_small", "prob", "weights_1"),
    ("dlrm_8bit", "prob", "weights_1"),
    ("resnet_tiny", "logits", "data"),
    ("mobilenet_tiny", "logits", "data"),
    ("convnet_nhwc", "logits", "data"),
    ("squeezenet_tiny", "pool10", "data"),
    ("alexnet_tiny", "logits", "data"),
    ("encoder_tiny", "pooled", "mask"),
    ("gpu_placed", "log_prob", "data"),
    ("copy_ops", "out", "data"),
]


def converted(name, output, source, path):
    """Writes the bundle with the gradient, and with `output` among its outputs."""
    bundle = read_bundle(BUNDLES / name)
    if output not in bundle.outputs:
        bundle.outputs, bundle.predict.external_outputs = [*bundle.outputs, output], [*bundle.outputs, output]
    minidb.write(path, bundle)
    convert(path, path, gradient=[f"{output}:{source}"])
    return path
