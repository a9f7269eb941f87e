"""Random cases of the vision operators, over all their arguments."""

import numpy as np

import doppio


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def count(self, least, most):
        return int(self.random.integers(least, most + 1))

    def floats(self, *shape, low=-1, high=1):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def some(self, **choices):
        """Each argument is left out, or takes one of its choices."""
        return {name: self.pick(None, *values) for name, values in choices.items()}

    def boxes(self, count, rotated=False, low=0, high=60):
        near, sizes = self.floats(count, 2, low=low, high=high), self.floats(count, 2, low=1, high=high)
        if rotated:
            return np.hstack([near, sizes, self.floats(count, 1, low=-90, high=90) * (self.floats(count, 1) > 0)])
        return np.hstack([near, near + sizes])

    def numbered(self, boxes, images):
        return np.insert(boxes, 0, self.random.integers(images, size=len(boxes)), axis=1)

    def image_sizes(self, count):
        return np.hstack([self.floats(count, 2, low=60, high=120), self.floats(count, 1, low=0.5, high=2)])

    def image(self, least=1):
        return self.floats(self.count(1, 2), *(self.count(least, 9) for _ in range(3)))


def pad_image(dice):
    pads = [dice.count(0, 3) for _ in range(4)]
    spelled = dice.pick({"pads": pads}, {"pad": pads[0]}, {f"pad_{s}": n for s, n in zip("tlbr", pads, strict=True)})
    args = dice.some(mode=["constant", "reflect", "edge"], order=["NHWC"], value=[2.5]) | spelled
    return "PadImage", [dice.image(least=4)], 1, args


def resize(op_type, dice, **args):
    scales = [dice.pick(0.5, 0.7, 1.1, 1.25, 2.0, 3.0, 10 / 3) for _ in range(2)]
    if dice.pick(True, False, False):
        return op_type, [dice.image(least=2), np.float32(scales)], 1, args
    return op_type, [dice.image(least=2)], 1, args | {"height_scale": scales[0], "width_scale": scales[1]}


def resize_nearest(dice):
    return resize("ResizeNearest", dice, **dice.some(order=["NHWC"]))


def upsample_bilinear(dice):
    return resize("UpsampleBilinear", dice)


def regions_of(dice):
    images = dice.image()
    regions = dice.numbered(dice.boxes(dice.count(0, 6), low=-8, high=14), len(images))
    return [images, regions], dice.some(pooled_h=[2, 7], pooled_w=[3, 4], spatial_scale=[0.25, 0.6])


def roi_align(dice):
    (images, regions), args = regions_of(dice)
    args |= dice.some(order=["NHWC"], sampling_ratio=[-1, 0, 1, 3], aligned=[1])
    return "RoIAlign", [images, regions[:, dice.pick(0, 0, 1) :]], 1, args


def roi_pool(dice):
    (images, regions), args = regions_of(dice)
    outputs = dice.count(1, 2)
    return "RoIPool", [images, dice.pick(regions, regions.round())], outputs, args | {"is_test": outputs == 1}


def box_arguments(dice):
    bounds = dice.pick({}, {"angle_bound_lo": -45, "angle_bound_hi": 135}, {"angle_bound_on": 0})
    return bounds | dice.some(legacy_plus_one=[0], clip_angle_thresh=[-1.0, 30.0])


def bbox_transform(dice):
    rotated, images, rows = dice.pick(0, 0, 1), dice.count(1, 3), dice.count(0, 6)
    boxes = dice.boxes(rows, rotated)
    boxes = dice.numbered(boxes, images) if images > 1 or dice.pick(0, 1) else boxes
    deltas = dice.floats(rows, dice.count(1, 3) * (4 + rotated)) * dice.pick(1, 6)
    args = box_arguments(dice) | dice.some(weights=[[10.0, 8.0, 5.0, 4.0]], apply_scale=[0]) | {"rotated": rotated}
    return "BBoxTransform", [boxes, deltas, dice.image_sizes(images)], dice.count(1, 2), args


def generate_proposals(dice):
    rotated, images, anchors = dice.pick(0, 0, 1), dice.count(1, 2), dice.count(1, 3)
    grid = dice.count(1, 5), dice.count(1, 5)
    inputs = [
        dice.floats(images, anchors, *grid),
        dice.floats(images, anchors * (4 + rotated), *grid) / 2,
        dice.image_sizes(images),
        dice.boxes(anchors, rotated, low=-20, high=40),
    ]
    args = dice.some(
        spatial_scale=[0.125, 0.03], pre_nms_topN=[0, 9], post_nms_topN=[0, 4], nms_thresh=[0.2], min_size=[1.0, 6.0]
    )
    return "GenerateProposals", inputs, 2, args | box_arguments(dice)


def box_with_nms_limit(dice):
    rotated, classes = dice.pick(0, 0, 1), dice.count(2, 4)
    counts = np.array([dice.count(0, 9) for _ in range(dice.count(1, 3))], dice.pick(np.float32, np.int32))
    rows = int(counts.sum())
    args = dice.some(
        score_thresh=[0.4],
        nms=[0.1, 0.6],
        detections_per_im=[0, 3],
        soft_nms_enabled=[1],
        soft_nms_method=["gaussian"],
        soft_nms_sigma=[0.2],
        soft_nms_min_score_thres=[0.3],
        cls_agnostic_bbox_reg=[0, 1],
        input_boxes_include_bg_cls=[1, 0],
        output_classes_include_bg_cls=[0],
        legacy_plus_one=[0],
    )
    columns = 1 if args["cls_agnostic_bbox_reg"] else classes - (args["input_boxes_include_bg_cls"] == 0)
    boxes = dice.boxes(rows * columns, rotated, high=25).reshape(rows, columns * (4 + rotated))
    tables = [dice.floats(rows, classes, low=0), boxes]
    tables = dice.pick(tables, tables, [table[..., None, None] for table in tables])
    return "BoxWithNMSLimit", tables + dice.pick([], [counts]), dice.pick(3, 4, 6), args | {"rotated": rotated}


def collect_and_distribute(dice):
    counts, lowest, levels = [dice.count(0, 6) for _ in range(dice.count(1, 4))], dice.count(1, 3), dice.count(1, 4)
    regions = [dice.numbered(dice.boxes(count, high=400), 2) for count in counts]
    scores = [dice.floats(count).round(1) for count in counts]
    args = dice.some(rpn_post_nms_topN=[0, 5], roi_canonical_scale=[90], roi_canonical_level=[3], legacy_plus_one=[0])
    args |= {"rpn_max_level": 1 + len(counts), "roi_min_level": lowest, "roi_max_level": lowest + levels - 1}
    return "CollectAndDistributeFpnRpnProposals", regions + scores, levels + 2, args


GENERATORS = [
    pad_image,
    resize_nearest,
    upsample_bilinear,
    roi_align,
    roi_pool,
    bbox_transform,
    generate_proposals,
    box_with_nms_limit,
    collect_and_distribute,
]


def make_case(generator, seed):
    """A net of one operator, and its inputs."""
    op_type, arrays, outputs, args = generator(Dice(seed))
    feed = {f"x{slot}": np.ascontiguousarray(array) for slot, array in enumerate(arrays)}
    net = doppio.Net(external_outputs=[f"y{slot}" for slot in range(outputs)])
    getattr(net, op_type)(list(feed), net.external_outputs, **args)
    return net, feed


def detector(folder):
    """A small Faster R-CNN on a feature pyramid of two levels, and some inputs. The last has no proposals."""
    dice, net, parameters = Dice(0), doppio.Net("detector"), {}

    def constant(array):
        parameters[name := f"p{len(parameters)}"] = array
        return name

    def layer(add, x, *shape, **args):
        return add(
            [x, constant(dice.floats(*shape) / np.sqrt(np.float32(shape[1]))), constant(dice.floats(shape[0]))], **args
        )

    fine = layer(net.Conv, net.PadImage("data", pad=1, mode="reflect"), 8, 3, 4, 4, kernel=4, stride=4)
    coarse = layer(net.Conv, net.Relu(fine), 8, 8, 1, 1, kernel=1, stride=2)
    levels = {0.25: net.Sum([fine, net.ResizeNearest(coarse, height_scale=2.0, width_scale=2.0)]), 0.125: coarse}
    proposals = []
    for scale, features in levels.items():
        scores, deltas = (layer(net.Conv, features, filters, 8, 1, 1, kernel=1) for filters in (2, 8))
        anchors = constant(np.float32([[-1, -2, 1, 2], [-2, -1, 2, 1]]) / scale)
        inputs = [scores, net.Scale(deltas, scale=0.1), "im_info", anchors]
        proposals.append(net.GenerateProposals(inputs, 2, spatial_scale=scale, min_size=2.0, post_nms_topN=12))
    pyramid = {"rpn_max_level": 3, "roi_max_level": 3, "roi_canonical_level": 3, "roi_canonical_scale": 16}
    rois, *by_level, order = net.CollectAndDistributeFpnRpnProposals(
        sum(zip(*proposals, strict=True), ()), 4, **pyramid
    )
    pooled = [
        net.RoIAlign([features, regions], spatial_scale=scale, pooled_h=2, pooled_w=2)
        for (scale, features), regions in zip(levels.items(), by_level, strict=True)
    ]
    head = net.BatchPermutation([net.Concat(pooled, 2, axis=0)[0], order])
    boxes = net.BBoxTransform([rois, layer(net.FC, head, 12, 32), "im_info"], weights=[50.0, 50.0, 25.0, 25.0])
    outputs = net.BoxWithNMSLimit([net.Softmax(layer(net.FC, head, 3, 32)), boxes], ["scores", "boxes", "classes"])
    doppio.export(folder / "detector", net, parameters, ["data", "im_info"], outputs)
    sizes = (32, 48, 1), (56, 24, 1.5), (16, 16, 100)
    return folder / "detector", [
        {"data": dice.floats(1, 3, h, w), "im_info": np.float32([[h, w, s]])} for h, w, s in sizes
    ]
