import numpy as np
import pytest

import doppio
from doppio.graph.net import Net
from tests.bundles import floats, load_for, workspace_after
from tests.formats.caffe2.operators.vision_cases import detector
from tests.operator_cases import read_cases, run_in_workspace

RECORDED = read_cases("vision")
IMAGE, INFO = floats(1, 2, 3, 3), np.float32([[40, 40, 1]])


@pytest.mark.parametrize("op_type", RECORDED)
def test_random_arguments_give_what_caffe2_recorded(op_type, tmp_path):
    def run_loaded(case):
        return load_for(tmp_path, Net(ops=case.ops, external_outputs=case.output_names), case.inputs).run(case.inputs)

    for case in RECORDED[op_type]:
        case.check(run_in_workspace)
        case.check(run_loaded)


def test_a_detector_takes_any_image_size_and_may_find_nothing(tmp_path):
    path, feeds = detector(tmp_path)
    predictor = doppio.load(path)
    found = [predictor.run(feed)["boxes"] for feed in feeds]
    assert [len(boxes) > 0 for boxes in found] == [True, True, False]
    assert all(boxes.shape[1] == 4 for boxes in found)


@pytest.mark.parametrize(
    ("op_type", "arrays", "outputs", "args", "message"),
    [
        ("PadImage", [IMAGE], 1, {"pad": 3, "mode": "reflect"}, "cannot reflect 3 cells on an axis of 3"),
        ("PadImage", [IMAGE], 1, {"pad": -1}, "not negative"),
        ("PadImage", [IMAGE], 1, {"pad": 1, "stride": 2}, "no stride"),
        ("ResizeNearest", [IMAGE], 1, {"width_scale": 0.0}, "scales must be positive"),
        ("ResizeNearest", [IMAGE, np.float32([1, np.nan])], 1, {}, "scales must be positive"),
        ("UpsampleBilinear", [IMAGE, np.float32([1, 1e30])], 1, {}, "grows too large"),
        ("UpsampleBilinear", [IMAGE, floats(3)], 1, {}, r"scales: expected shape \[2\]"),
        ("RoIAlign", [IMAGE, floats(1, 6)], 1, {}, "regions of 4 or 5 columns, got 6"),
        ("RoIAlign", [IMAGE, floats(1, 4)], 1, {"pooled_h": 0}, "bins a side"),
        ("RoIPool", [IMAGE, floats(0, 5)], 1, {}, "one output with is_test"),
        ("RoIPool", [IMAGE, floats(0, 5)], 1, {"is_test": 1, "order": "NHWC"}, "expected NCHW"),
        ("BatchPermutation", [floats(2, 3), np.int32([0, 2])], 1, {}, "index 2 at position 1 is out of range"),
        ("BBoxTransform", [floats(1, 4), floats(1, 4), INFO[[0, 0]]], 1, {}, "2 images need image numbers"),
        ("BBoxTransform", [np.float32([[1, 0, 0, 5, 5]]), floats(1, 4), INFO], 1, {}, "out of range"),
        ("BBoxTransform", [floats(1, 4), floats(1, 6), INFO], 1, {}, "reshape"),
        ("BBoxTransform", [floats(1, 4), floats(1, 4), INFO], 1, {"weights": [1.0]}, "expected 4 weights"),
        ("BBoxTransform", [floats(1, 5), floats(1, 5), INFO], 1, {"rotated": 1, "angle_bound_hi": 0}, "half turns"),
        ("GenerateProposals", [IMAGE, floats(1, 4, 3, 3), INFO, floats(2, 4)], 2, {}, "deltas: expected shape"),
        ("GenerateProposals", [IMAGE, floats(1, 6, 3, 3), INFO, floats(2, 3)], 2, {}, "anchors: expected shape"),
        ("BoxWithNMSLimit", [floats(2, 3), floats(2, 8)], 3, {}, r"boxes: expected shape \[2, 12\]"),
        ("BoxWithNMSLimit", [floats(2, 2), floats(2, 8), np.float32([3])], 3, {}, "counts sum to 3"),
        ("BoxWithNMSLimit", [floats(2, 2), floats(2, 8), np.float32([3, -1])], 3, {}, "is negative"),
        ("BoxWithNMSLimit", [floats(2, 2), floats(2, 8)], 3, {"soft_nms_method": "hard"}, "linear or gaussian"),
        ("CollectAndDistributeFpnRpnProposals", [floats(2, 5), floats(2)], 6, {}, "of 5 levels, got 2 inputs"),
        ("DistributeFpnProposals", [floats(2, 5)], 3, {}, "do not suit the levels from 2 to 5"),
        ("DistributeFpnProposals", [np.full((1, 5), np.nan, np.float32)], 5, {}, "is NaN"),
    ],
)
def test_bad_data_and_arguments_are_refused(op_type, arrays, outputs, args, message):
    net, feed = doppio.Net(), {f"x{slot}": array for slot, array in enumerate(arrays)}
    getattr(net, op_type)(list(feed), outputs, **args)
    with pytest.raises(doppio.Error, match=message):
        workspace_after(net, feed)
