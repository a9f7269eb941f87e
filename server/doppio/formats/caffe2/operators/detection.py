"""The operators of Detectron's models."""

from __future__ import annotations

import math

import numpy as np

from doppio.formats.caffe2.operators.conventions import is_channels_last
from doppio.formats.caffe2.operators.dialect import lowers
from doppio.formats.lowering import MANY, Operator
from doppio.graph import dtypes, sizes
from doppio.graph.dtypes import float32, int32, int64
from doppio.primitives import ops
from doppio.primitives.boxes import BoxFormat, Rotated, Upright
from doppio.primitives.detection import DecodeBoxes, ProposeRegions, SelectDetections, SoftSuppression
from doppio.primitives.graph import Value, known
from doppio.primitives.indexing import Nonzero, Scatter
from doppio.primitives.primitive import expect
from doppio.primitives.reductions import TopK
from doppio.primitives.regions import RoIAlign, RoIPool


def _floats(op: Operator, index: int, rank: int) -> Value:
    return op.input(index, [float32], rank=rank)


def _box_format(op: Operator, rotated: bool) -> BoxFormat:
    op.ignore("correct_transform_coords")  # in old exports; Caffe2 came to do that always
    inclusive = op.flag("legacy_plus_one", True)
    angles = op.integer("angle_bound_lo", -90), op.integer("angle_bound_hi", 90)
    bounded, upright_degrees = op.flag("angle_bound_on", True), op.number("clip_angle_thresh", 1.0)
    return Rotated(inclusive, angles if bounded else None, upright_degrees) if rotated else Upright(inclusive)


def _with_image_numbers(regions: Value, box_width: int) -> Value:
    """Bare boxes are all of image 0."""
    count, width = regions.shape
    missing = box_width + 1 - width
    fits = sizes.equal(missing, 0) + sizes.equal(missing, 1)
    ops.require(fits, f"expected regions of {box_width} or {box_width + 1} columns, got {{}}", width)
    return ops.reshape(ops.pad(regions, [0, missing], [0, 0]), (count, box_width + 1))


def _bins(op: Operator) -> tuple[int, int, float]:
    return op.integer("pooled_h", 1), op.integer("pooled_w", 1), op.number("spatial_scale", 1.0)


@lowers("RoIAlign", inputs=2)
def _roi_align(op: Operator) -> Value:
    channels = 3 if is_channels_last(op) else 1
    align = RoIAlign(*_bins(op), max(op.integer("sampling_ratio", 0), 0), op.flag("aligned"))
    images = ops.move_axis(_floats(op, 0, 4), channels, 3)
    return ops.move_axis(ops.apply(align, images, _with_image_numbers(_floats(op, 1, 2), 4)), 3, channels)


@lowers("RoIPool", inputs=2, outputs=(1, 2))
def _roi_pool(op: Operator) -> list[Value]:
    op.text("order", "NCHW", among=["NCHW"])
    expect(op.flag("is_test") == (op.output_count == 1), "expected one output with is_test, and two without")
    pool = RoIPool(*_bins(op), with_positions=op.output_count == 2)
    results = ops.emit(pool, ops.move_axis(_floats(op, 0, 4), 1, 3), _floats(op, 1, 2))
    return [ops.move_axis(result, 3, 1) for result in results]


@lowers("BatchPermutation", inputs=2)
def _batch_permutation(op: Operator) -> Value:
    x = op.input(0, usual_rank=4)
    return ops.gather(x, ops.require_shape(op.input(1, [int32, int64], rank=1), x.shape[:1], "indices"))


@lowers("BBoxTransform", inputs=3, outputs=(1, 2))
def _decode_boxes(op: Operator) -> list[Value]:
    form = _box_format(op, op.flag("rotated"))
    given, deltas, images = (_floats(op, index, 2) for index in range(3))
    is_numbered = sizes.equal(given.shape[1], form.width + 1)
    lone_image = sizes.equal(images.shape[0], 1)
    ops.require(sizes.maximum(is_numbered, lone_image), "boxes of {} images need image numbers", images.shape[0])
    numbers, boxes = ops.split(_with_image_numbers(given, form.width), 1, [1, form.width])
    ones, zeros = ops.full(given.shape[:1], 1, int64), ops.full(images.shape[:1], 0, int64)
    counts = ops.apply(Scatter("add"), zeros, ops.cast(ops.flatten(numbers), int64), ones)
    by_class = ops.reshape(deltas, (deltas.shape[0], deltas.shape[1] // form.width, form.width))
    weights = tuple(op.numbers("weights", np.ones(4)).tolist())
    decoded = ops.apply(DecodeBoxes(form, weights, op.flag("apply_scale", True)), boxes, by_class, images, counts)
    return [ops.reshape(decoded, deltas.shape), ops.cast(counts, float32)]


@lowers("GenerateProposals", "GenerateProposalsCPP", inputs=4, outputs=2)
def _propose_regions(op: Operator) -> tuple[Value, ...]:
    operands = [_floats(op, index, rank) for index, rank in enumerate((4, 4, 2, 2))]
    scale = op.number("spatial_scale", 1 / 16)
    expect(scale > 0, f"the spatial scale must be positive, got {scale}")
    propose = ProposeRegions(
        _box_format(op, rotated=known(operands[3].shape[1]) == Rotated.width),
        stride=1 / scale,
        candidates=op.integer("pre_nms_topN", 6000),
        min_size=op.number("min_size", 16.0),
        max_overlap=op.number("nms_thresh", 0.7),
        limit=op.integer("post_nms_topN", 300),
    )
    return ops.emit(propose, *operands)


def _table(op: Operator, index: int) -> Value:
    """A matrix, which may come from a convolution with two more axes of size 1."""
    x = op.input(index, [float32], usual_rank=2)
    return ops.squeeze(x, 2, 3) if x.rank == 4 else _floats(op, index, 2)


def _soft_suppression(op: Operator) -> SoftSuppression | None:
    linear = op.text("soft_nms_method", "linear", among=("linear", "gaussian")) == "linear"
    sigma, min_score = op.number("soft_nms_sigma", 0.5), op.number("soft_nms_min_score_thres", 0.001)
    return (
        SoftSuppression("linear" if linear else "gaussian", sigma, min_score) if op.flag("soft_nms_enabled") else None
    )


@lowers("BoxWithNMSLimit", inputs=(2, 3), outputs=(3, 6))
def _select_detections(op: Operator) -> list[Value]:
    form, scores, boxes = _box_format(op, op.flag("rotated")), _table(op, 0), _table(op, 1)
    rows, classes = scores.shape[0], scores.shape[1] - 1  # without the background
    ops.require(sizes.at_most(0, classes), "the scores have no columns")
    # Without a background box, the spare column of scores is the last instead of the first.
    first = int(op.flag("input_boxes_include_bg_cls", True))
    columns = 1 if op.flag("cls_agnostic_bbox_reg") else first + classes
    boxes = ops.reshape(ops.require_shape(boxes, (rows, columns * form.width), "boxes"), (rows, columns, form.width))
    if op.flag("cls_agnostic_bbox_reg"):
        boxes = ops.expand(boxes, (rows, classes, form.width))
    else:
        boxes = ops.narrow(boxes, 1, first, classes)
    counts = op.optional_input(2, [float32, int32], rank=1) or ops.vector([rows])
    thresholds = op.number("score_thresh", 0.05), op.number("nms", 0.3)
    select = SelectDetections(form, *thresholds, op.integer("detections_per_im", 100), _soft_suppression(op))
    scores, boxes, labels, kept, tallies = ops.emit(
        select, ops.narrow(scores, 1, first, classes), boxes, ops.cast(counts, int64)
    )
    labels = labels + int(op.flag("output_classes_include_bg_cls", True))
    by_image = ops.cast(ops.reduce("sum", tallies, [1]), float32)
    return [scores, boxes, ops.cast(labels, float32), by_image, kept, ops.pad(tallies, [0, 1], [0, 0])]


@lowers("CollectRpnProposals", inputs=(2, MANY))
def _collect_proposals(op: Operator) -> Value:
    """The best regions of all the levels of a feature pyramid."""
    levels = op.integer("rpn_max_level", 6) - op.integer("rpn_min_level", 2) + 1
    expect(op.input_count == 2 * levels, f"expected regions and scores of {levels} levels, got {op.input_count} inputs")
    regions, scores = [], []
    for level in range(levels):
        part = _floats(op, level, 2)
        regions.append(ops.require_shape(part, (part.shape[0], 5), "regions"))
        scores.append(ops.reshape(op.input(levels + level, [float32], usual_rank=1), part.shape[:1]))
    all_scores, limit = ops.concat(scores, 0), op.integer("rpn_post_nms_topN", 2000)
    count = sizes.minimum(all_scores.shape[0], limit) if limit > 0 else all_scores.shape[0]
    return ops.gather(ops.concat(regions, 0), ops.emit(TopK(0), all_scores, ops.scalar(count))[1])


def _distribute(op: Operator, regions: Value, outputs: int) -> list[Value]:
    """The regions of each level, chosen by their area, and the indices that put them back in order."""
    levels = range(op.integer("roi_min_level", 2), op.integer("roi_max_level", 5) + 1)
    count = levels.stop - levels.start
    expect(outputs == count + 1 > 1, f"the outputs do not suit the levels from {levels.start} to {levels.stop - 1}")
    _, near, far = ops.split(regions, 1, [1, 2, 2])
    areas = ops.maximum(ops.reduce("product", far - near + int(op.flag("legacy_plus_one", True)), [1]), 0)
    relative = ops.unary("sqrt", areas) / op.integer("roi_canonical_scale", 224) + 1e-6
    ideal = ops.unary("floor", ops.unary("log", relative) / math.log(2) + op.integer("roi_canonical_level", 4))
    chosen = ops.activate(ideal, "clip", levels[0], levels[-1])
    ops.require(ops.equal(chosen, chosen), "the size of a region is NaN")
    members = [ops.apply(Nonzero(), ops.equal(chosen, level)) for level in levels]
    places = ops.arange(regions.shape[0], dtypes.int32)
    restoring = ops.apply(Scatter("replace"), places, ops.concat(members, 0), places)
    return [*(ops.gather(regions, positions) for positions in members), restoring]


@lowers("DistributeFpnProposals", outputs=(2, MANY))
def _distribute_proposals(op: Operator) -> list[Value]:
    return _distribute(op, _floats(op, 0, 2), op.output_count)


@lowers("CollectAndDistributeFpnRpnProposals", inputs=(2, MANY), outputs=(3, MANY))
def _collect_and_distribute(op: Operator) -> list[Value]:
    regions = _collect_proposals(op)
    return [regions, *_distribute(op, regions, op.output_count - 1)]
