"""The gradient of each operator type, in the notation of `recipes`.

A rule generates the operators that Caffe2 does, unless a comment says otherwise. All of them use only operators that
Caffe2 has, so that it can run the result.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from doppio.formats.caffe2.gradients.recipes import Forward, Gives, Recipe, Rule, Step, missing_rule
from doppio.graph.net import TYPE_CODES, Argument

RULES: dict[str, Rule] = {}

_ZERO: dict[str, Argument] = {"value": 0.0}
_ONE: dict[str, Argument] = {"value": 1.0}


def rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


def _one_step(op_types: str, inputs: str, outputs: str = "dx0", using: str = "{}Gradient") -> None:
    rule(op_types)(lambda forward: [Step(using.format(forward.op.type), inputs, outputs)])


def _any_rank(op_type: str) -> str:
    return f"{op_type} {op_type}1D {op_type}2D {op_type}3D"


@rule("StopGradient ConstantFill GaussianFill MSRAFill UniformFill UniformIntFill XavierFill Range Shape")
@rule("GivenTensorFill GivenTensorDoubleFill GivenTensorIntFill GivenTensorInt64Fill GivenTensorBoolFill")
@rule("EQ NE LT LE GT GE And Or Not")
def _no_gradient(forward: Forward) -> Recipe:
    return ()


# Dense layers

_one_step("FC FCTransposed", "x0 x1 dy0", "dx1 dx2 dx0")
_one_step("DotProduct CosineSimilarity SquaredL2Distance L1Distance", "x0 x1 dy0", "dx0 dx1")
_one_step("ElementwiseLinear", "dy0 x0 x1", "dx0 dx1 dx2")


@rule("FbFCPacked")
def _packed_fc(forward: Forward) -> Recipe:
    """Caffe2 has no rule, and no operator that unpacks. Applying the layer to the identity matrix gives its weights."""
    yield Step("Flatten", "x0", "rows", forward.args("axis"))
    yield Step("Shape", "rows", "widths", {"axes": np.array([1])})
    yield Step("Squeeze", "widths", "width", {"dims": np.array([0])})
    yield Step("Range", "width", "diagonal", {})
    yield Step("OneHot", "diagonal width", "identity", {})
    yield Step("ConstantFill", "x2", "no_bias", _ZERO)
    yield Step("FbFCPacked", "identity x1 no_bias", "weights", {})
    yield Step("FCTransposedGradient", "x0 weights dy0", "unused dx2 dx0", forward.args("axis"))


def _matmul_factors(forward: Forward) -> list[tuple[str, str, dict[str, Argument]]]:
    """For dx0 and dx1: the left factor, the right factor, and which of them to transpose."""
    trans_a, trans_b = bool(forward.number("trans_a")), bool(forward.number("trans_b"))
    products = [
        ("x1", "dy0", trans_b, True) if trans_a else ("dy0", "x1", False, not trans_b),
        ("dy0", "x0", True, trans_a) if trans_b else ("x0", "dy0", not trans_a, False),
    ]
    return [
        (left, right, {name: 1 for name, flag in (("trans_a", flip_left), ("trans_b", flip_right)) if flag})
        for left, right, flip_left, flip_right in products
    ]


@rule("MatMul")
def _matmul(forward: Forward) -> Recipe:
    """Caffe2 turns every axis into 1 here, which is wrong for any other."""
    axes = {"x0": int(forward.number("axis_a", 1)), "x1": int(forward.number("axis_b", 1))}
    for slot, (left, right, args) in enumerate(_matmul_factors(forward)):
        args |= {"axis_a": axes[left]} if left in axes else {"axis_b": axes[right]}
        yield Step("MatMul", f"{left} {right} x{slot}", f"dx{slot}", args)


@rule("BatchMatMul")
def _batch_matmul(forward: Forward) -> Recipe:
    for slot, (left, right, args) in enumerate(_matmul_factors(forward)):
        if forward.number("broadcast"):  # Caffe2 has no rule
            yield Step("BatchMatMul", f"{left} {right}", f"broadcast{slot}", args | {"broadcast": 1})
            yield Step("ExpandGradient", f"broadcast{slot} x{slot}", f"dx{slot}", {})
        else:
            yield Step("BatchMatMul", f"{left} {right}", f"dx{slot}", args)


# Convolution, pooling and norms

_one_step(f"{_any_rank('MaxPool')} {_any_rank('AveragePool')} LRN", "x0 y0 dy0")
_one_step("InstanceNorm", "x0 x1 x2 dy0 y1? y2?", "dx0 dx1 dx2")
_one_step("Normalize", "x0 dy0")
_one_step("PRelu", "y0 dy0 x0 x1", "dx0 dx1")


@rule(f"{_any_rank('Conv')} ConvTranspose")
def _convolution(forward: Forward) -> Recipe:
    args = forward.op.args | ({"no_bias": 1} if len(forward.op.inputs) < 3 else {})
    to_input = 0 in forward.needed or not forward.number("no_gradient_to_input")
    yield Step(f"{forward.op.type}Gradient", "x0 x1 dy0", "dx1 dx2? dx0" if to_input else "dx1 dx2?", args)


@rule("SpatialBN")
def _batch_norm(forward: Forward) -> Recipe:
    """Caffe2's SpatialBNGradient ignores `is_test` and differentiates batch statistics that were never computed."""
    if not forward.number("is_test"):
        raise missing_rule(forward.op, "without is_test")
    if forward.needed & {3, 4}:
        raise missing_rule(forward.op, "by its mean or variance")
    order = forward.args("order")
    yield Step("ConstantFill", "x1", "zeros", _ZERO)
    yield Step("ConstantFill", "x1", "ones", _ONE)
    yield Step("SpatialBN", "x0 ones zeros x3 x4", "normalized")
    yield Step("AffineChannelGradient", "dy0 normalized x1", "unused dx1 dx2", order | {"is_learnable": 1})
    yield Step("ConstantFill", "x4", "epsilon", {"value": float(forward.number("epsilon", 1e-5))})
    yield Step("Add", "x4 epsilon", "variance", {})
    yield Step("Sqrt", "variance", "deviation", {})
    yield Step("Div", "x1 deviation", "slope", {})
    yield Step("AffineChannelGradient", "dy0 slope", "dx0", order)


@rule("AffineChannel")
def _affine_channel(forward: Forward) -> Recipe:
    if forward.number("is_learnable") or forward.needed & {1, 2}:
        yield Step("AffineChannelGradient", "dy0 x0 x1", "dx0 dx1 dx2", forward.op.args | {"is_learnable": 1})
    else:
        yield Step("AffineChannelGradient", "dy0 x1", "dx0")


@rule("LayerNorm")
def _layer_norm(forward: Forward) -> Recipe:
    if forward.number("elementwise_affine"):
        yield Step("LayerNormGradient", "dy0 y0 y1 y2 x0 x1", "dx0 dx1 dx2")
    else:
        yield Step("LayerNormGradient", "dy0 y0 y1 y2 x0", "dx0")


@rule("GroupNorm")
def _group_norm(forward: Forward) -> Recipe:
    statistics = "y1 y2"
    if len(forward.op.outputs) < 3:  # an inference net keeps none, and Caffe2 has no rule
        statistics = "mean rstd"
        yield Step("GroupNorm", "x0 x1 x2", f"unused {statistics}", forward.args("group", "epsilon", "order"))
    yield Step("GroupNormGradient", f"dy0 x0 x1 x2 {statistics}", "dx0 dx1 dx2")


@rule("Dropout")
def _dropout(forward: Forward) -> Recipe:
    yield Step("DropoutGrad", "dy0" if forward.number("is_test") else "dy0 y1", "dx0")


# Elementwise

_one_step("Clip Elu HardSigmoid LeakyRelu Relu ReluN Selu Sigmoid Softmax Softplus Tanh", "y0 dy0")
_one_step("Abs Cos Erf Logit Sin Softsign", "x0 dy0")
_one_step("Gelu", "dy0 x0")
_one_step("Rsqrt", "dy0 y0")
_one_step("Swish", "x0 y0 dy0")
_one_step("Exp", "y0 dy0", using="Mul")
_one_step("Log", "dy0 x0", using="Div")
_one_step("Negative Scale", "dy0", using="{}")
_one_step("FloatToHalf", "dy0", using="HalfToFloat")
_one_step("HalfToFloat", "dy0", using="FloatToHalf")
_one_step("Add Sub", "dy0 like0 like1", "dx0 dx1")
_one_step("Mul", "dy0 x0 x1", "dx0 dx1")
_one_step("Div", "dy0 like0 x1 y0", "dx0 dx1")


@rule("Sqr")
def _square(forward: Forward) -> Recipe:
    """Caffe2 doubles dy0 in place, which spoils it for any other reader."""
    yield Step("Scale", "dy0", "dx0", {"scale": 2.0})
    yield Step("Mul", "dx0 x0", "dx0")


@rule("Sqrt")
def _square_root(forward: Forward) -> Recipe:
    yield Step("Scale", "dy0", "dx0", {"scale": 0.5})
    yield Step("Div", "dx0 y0", "dx0")


@rule("Pow")
def _power(forward: Forward) -> Recipe:
    if len(forward.op.inputs) > 1:
        yield from _power_of_tensors(forward)
    elif (exponent := float(forward.number("exponent"))) == 0:
        yield Step("ConstantFill", "dy0", "dx0", _ZERO)
    else:
        yield Step("Pow", "x0", "dx0", {"exponent": exponent - 1})
        yield Step("Mul", "dx0 dy0", "dx0", {})
        yield Step("Scale", "dx0", "dx0", {"scale": exponent})


def _power_of_tensors(forward: Forward) -> Recipe:
    yield Step("ConstantFill", "x1", "ones", _ONE)
    yield Step("Sub", "x1 ones", "lowered", {})
    yield Step("Pow", "x0 lowered", "dx0")
    yield Step("Mul", "dx0 dy0", "dx0", {})
    yield Step("Mul", "dx0 x1", "dx0")
    yield Step("Log", "x0", "slope", {})
    yield Step("Mul", "slope y0", "slope", {})
    yield Step("MulGradient", "dy0 slope x1", "unused dx1")


@rule("Sum Alias")
def _pass_on(forward: Forward) -> Recipe:
    return [Gives(slot, "dy0") for slot in range(len(forward.op.inputs))]


@rule("Mean")
def _mean(forward: Forward) -> Recipe:
    yield Step("MeanGradient", "dy0", forward.each_input("dx"))


@rule("Max Min")
def _extreme(forward: Forward) -> Recipe:
    yield Step(f"{forward.op.type}Gradient", f"y0 dy0 {forward.each_input('x')}", forward.each_input("dx"))


@rule("Where")
def _where(forward: Forward) -> Recipe:
    """Caffe2 has no rule."""
    yield Step("ConstantFill", "dy0", "zeros", _ZERO)
    yield Step("Where", "x0 dy0 zeros", "dx1")
    yield Step("Where", "x0 zeros dy0", "dx2")


@rule("Cast")
def _cast(forward: Forward) -> Recipe:
    """Caffe2 insists on `from_type`. Without it the gradient keeps its type, which suits an image cast from bytes."""
    to, origin = forward.op.args.get("to", 1), forward.op.args.get("from_type")
    floats = [b"float", b"double", *(code for dtype, code in TYPE_CODES.items() if dtype.kind == "float")]
    if isinstance(to, int | bytes) and (to.lower() if isinstance(to, bytes) else to) in floats:
        yield Gives(0, "dy0") if origin is None else Step("Cast", "dy0", "dx0", {"to": origin, "from_type": to})


# Reductions

_one_step("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2", "dy0 x0 y0")
_one_step("ReduceFrontSum ReduceFrontMean ReduceBackSum ReduceBackMean", "dy0 x0 x1?")
_one_step("ReduceFrontMax ReduceBackMax", "dy0 x0 y0 x1?")
_one_step("SumElements AveragedLoss", "x0 dy0")
_one_step("LabelCrossEntropy", "x0 x1 dy0")


# Shapes

_one_step("Flatten FlattenToVec ResizeLike", "dy0 x0", using="ResizeLike")
_one_step("Squeeze", "dy0", using="ExpandDims")
_one_step("ExpandDims", "dy0", using="Squeeze")
_one_step("NCHW2NHWC", "dy0", using="NHWC2NCHW")
_one_step("NHWC2NCHW", "dy0", using="NCHW2NHWC")
_one_step("ChannelShuffle PadImage", "dy0")
_one_step("ResizeNearest UpsampleBilinear", "dy0 x0 x1?")
_one_step("Expand", "dy0 x0")
_one_step("Slice", "x0 x1? x2? dy0")
_one_step("Tile", "dy0 x1? x2?")


@rule("Reshape")
def _reshape(forward: Forward) -> Recipe:
    yield Step("Reshape", "dy0 y1", "dx0 dims", {})


@rule("Transpose")
def _transpose(forward: Forward) -> Recipe:
    axes = forward.op.args.get("axes")
    yield Step("Transpose", "dy0", "dx0", {"axes": np.argsort(axes)} if isinstance(axes, np.ndarray) else {})


@rule("Concat")
def _concat(forward: Forward) -> Recipe:
    yield Step("Split", "dy0 y1", forward.each_input("dx"))


@rule("Split")
def _split(forward: Forward) -> Recipe:
    """Caffe2 leaves out the pieces that have no gradient, and so gets the shape wrong."""
    pieces = range(len(forward.op.outputs))
    yield from (Step("ConstantFill", f"y{n}", f"zeros{n}", _ZERO) for n in pieces if n not in forward.reached)
    yield Step("Concat", " ".join(f"dy{n}" if n in forward.reached else f"zeros{n}" for n in pieces), "dx0 dims")


# Embeddings

_one_step("BatchGather", "x0 x1 dy0")
_one_step("LengthsSum", "dy0 x1 x0", using="LengthsIndicesInGradientSumGradient")
_one_step("LengthsMean", "dy0 x1 x0", using="LengthsIndicesInGradientMeanGradient")
_one_step("SortedSegmentSum UnsortedSegmentSum", "dy0 x1")


@rule("Gather")
def _gather(forward: Forward) -> Recipe:
    axis = int(forward.number("axis"))
    if axis != 0 or 0 in forward.needed:
        yield Step("BatchGatherGradient", "x0 x1 dy0", "dx0", forward.op.args | {"axis": axis})
    elif forward.number("dense_gradient"):
        yield Step("SparseToDense", "x1 dy0 x0", "dx0")
    else:
        yield Gives(0, "dy0", indices="x1")


def _table_gradient(forward: Forward, indices: str) -> Step | Gives:
    if 0 in forward.needed:
        return Step("SparseToDense", f"{indices} dx0.values x0", "dx0", {})
    return Gives(0, "dx0.values", indices)


def _to_weights(forward: Forward) -> bool:
    return 1 in forward.needed or bool(forward.number("grad_on_weights"))


@rule("SparseLengthsSum SparseLengthsMean")
def _bags(forward: Forward) -> Recipe:
    reducer = forward.op.type.removeprefix("SparseLengths")
    yield Step(f"SparseLengthsIndicesInGradient{reducer}Gradient", "dy0 x2 x1", "dx0.values")
    yield _table_gradient(forward, "x1")


@rule("SparseLengthsWeightedSum")
def _weighted_bags(forward: Forward) -> Recipe:
    stem = "SparseLengthsIndicesInGradientWeightedSum"
    if _to_weights(forward):
        yield Step(f"{stem}WithMainInputGradient", "x1 dy0 x3 x0 x2", "dx0.values dx1")
    else:
        yield Step(f"{stem}Gradient", "x1 dy0 x3 x2", "dx0.values")
    yield _table_gradient(forward, "x2")


@rule("LengthsWeightedSum")
def _weighted_segments(forward: Forward) -> Recipe:
    if _to_weights(forward):
        yield Step("LengthsWeightedSumWithMainInputGradient", "x1 dy0 x2 x0", "dx0 dx1")
    else:
        yield Step("LengthsWeightedSumGradient", "x1 dy0 x2", "dx0")


rule("SparseLengthsSumFused8BitRowwise SparseLengthsMeanFused8BitRowwise")(_no_gradient)
rule("SparseLengthsSumFused4BitRowwise SparseLengthsMeanFused4BitRowwise")(_no_gradient)


@rule("SparseLengthsWeightedSumFused8BitRowwise SparseLengthsWeightedSumFused4BitRowwise")
def _weighted_quantized_bags(forward: Forward) -> Recipe:
    if 1 in forward.needed:
        layout = forward.op.type.removeprefix("SparseLengthsWeightedSum")
        yield Step("Gather", "x0 x2", "codes", {})
        yield Step(f"{layout}QuantizedToFloat", "codes", "rows", {})
        yield Step("LengthsWeightedSumWithMainInputGradient", "x1 dy0 x3 rows", "unused dx1", {})


# Copies

_one_step("Copy", "dy0 x0", using="CopyOnDeviceLike")


@rule("CopyCPUToGPU CopyGPUToCPU")
def _copy_across(forward: Forward) -> Recipe:
    back = "CopyGPUToCPU" if forward.op.type == "CopyCPUToGPU" else "CopyCPUToGPU"
    if not forward.sparse:
        return [Step(back, "dy0", "dx0")]
    copies = [Step(back, f"dy0.{part}", f"dx0.{part}") for part in ("indices", "values")]
    return [*copies, Gives(0, "dx0.values", "dx0.indices")]


@rule("CopyFromCPUInput CopyOnDeviceLike EnsureCPUOutput")
def _copy_to_unknown_device(forward: Forward) -> Recipe:
    """Caffe2 stops at EnsureCPUOutput and refuses the others."""
    if forward.needed:
        yield Step("CopyOnDeviceLike", "dy0 x0", "dx0")
    elif forward.op.type != "EnsureCPUOutput":
        raise missing_rule(forward.op)
