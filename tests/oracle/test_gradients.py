import numpy as np
import pytest

import doppio
from doppio.formats.caffe2.messages import net_from_bytes, net_to_bytes
from tests.bundles import load_for
from tests.corpus import assert_all_match, assert_matches, bundle_cases
from tests.formats.caffe2.gradients.cases import CASES, SALIENCIES, case, converted
from tests.oracle import real_caffe2

pytestmark = pytest.mark.caffe2


def differs_on_purpose(case):
    on_tensors = case.type == "Pow" and len(case.inputs) == 2
    return case.type in ("SpatialBN", "Split", "Sqr") or "axis_a" in case.args or on_tensors


def described(net):
    return [(op.type, op.inputs, op.outputs, {k: np.asarray(v).tolist() for k, v in op.args.items()}) for op in net.ops]


def test_caffe2_derives_the_same_operators():
    derived = real_caffe2.call("nets.add_gradients", [(net_to_bytes(each.net()), ["y"]) for each in CASES])
    compared = [
        (each, data) for each, data in zip(CASES, derived, strict=True) if data and not differs_on_purpose(each)
    ]
    assert len(compared) > 0.9 * len(CASES)
    for each, data in compared:
        net = each.net()
        net.add_gradients("y")
        assert described(net) == described(net_from_bytes(data)), each


def assert_caffe2_agrees(cases, feeds_of, folder):
    jobs = [(each.saliency_net(), feeds_of(each)) for each in cases]
    answers = real_caffe2.call(
        "nets.run_nets", [(net_to_bytes(net), feeds, net.external_outputs) for net, feeds in jobs]
    )
    for each, (net, feeds), answer in zip(cases, jobs, answers, strict=True):
        assert not isinstance(answer, str), f"{each}: {answer}"
        predictor = load_for(folder, net, feeds[0])
        for feed, want in zip(feeds, answer, strict=True):
            for blob, got in predictor.run(feed).items():
                assert_matches(got, want[blob], f"{blob} of {each}")


def test_caffe2_computes_the_same_gradients_also_at_ties_and_kinks(tmp_path):
    def feeds_of(each):
        feed = each.feed()
        return [feed, feed | {x: np.round(feed[x] + 0.25) for x in each.variables}]

    assert_caffe2_agrees(CASES, feeds_of, tmp_path)


def random_window(random):
    op_type = str(random.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]))
    kernel, strides = random.integers(1, 4, 2).tolist(), random.integers(1, 5, 2).tolist()
    args = {"kernels": kernel, "strides": strides, "pads": [int(random.integers(size)) for size in kernel * 2]}
    gapless = np.minimum(strides, kernel).tolist()  # or Caffe2's legacy padding reads outside the image
    groups = int(random.integers(1, 3))
    shapes = [(2, 2 * groups, *random.integers(5, 9, 2).tolist())]
    if "Conv" in op_type:
        args["group"] = groups
        shapes.append((2 * groups, 2, *kernel))
    elif random.random() < 0.3:
        args |= {"legacy_pad": 3, "strides": gapless}
    if op_type == "ConvTranspose":
        args["adjs"] = [int(random.integers(stride)) for stride in strides]
    elif random.random() < 0.3:
        args |= {"legacy_pad": 2, "pads": None, "strides": gapless}
    elif op_type == "Conv":
        args["dilations"] = random.integers(1, 3, 2).tolist()
    if op_type == "AveragePool":
        args["count_include_pad"] = int(random.integers(2))
    if random.random() < 0.5:
        args["order"], shapes = "NHWC", [(first, *spatial, second) for first, second, *spatial in shapes]
    return case(op_type, *shapes, **args)


def test_caffe2_computes_the_same_gradients_of_random_windows(tmp_path):
    def feeds_of(each):
        return [{name: array / np.abs(array).max() for name, array in each.feed().items()}]

    random = np.random.default_rng(0)
    assert_caffe2_agrees([random_window(random) for _ in range(100)], feeds_of, tmp_path)


def test_caffe2_runs_converted_bundles_to_the_same_gradients(tmp_path):
    paths = [converted(*saliency, tmp_path / str(number)) for number, saliency in enumerate(SALIENCIES)]
    jobs = [
        (str(path), [feed for feed, _ in bundle_cases(name)])
        for path, (name, _, _) in zip(paths, SALIENCIES, strict=True)
    ]
    for (path, feeds), answer in zip(jobs, real_caffe2.call("predictors.run_bundles", jobs), strict=True):
        assert not isinstance(answer, str), answer
        predictor = doppio.load(path)
        for feed, want in zip(feeds, answer, strict=True):
            assert_all_match(predictor.run(feed), want)
