"""What doppio writes, real Caffe2 opens and runs with the same results."""

from itertools import takewhile

import numpy as np
import pytest

import doppio
from doppio.cli.convert import convert
from doppio.formats.caffe2 import half_precision, minidb
from doppio.formats.reading import read_bundle
from doppio.graph.net import TYPE_CODES
from examples import train_digits
from tests.corpus import BUNDLE_INDEX, BUNDLES, assert_all_match, bundle_cases
from tests.oracle import real_caffe2

pytestmark = pytest.mark.caffe2

WITH_CASES = [name for name in BUNDLE_INDEX if (BUNDLES / name / "cases.npz").exists()]


def run_converted(folder, change):
    """Caffe2's results for every bundle of the corpus, after `change` and writing."""
    jobs = []
    for name in WITH_CASES:
        bundle = read_bundle(BUNDLES / name)
        change(bundle)
        minidb.write(folder / name, bundle)
        jobs.append((str(folder / name), [inputs for inputs, _ in bundle_cases(name)], bundle.name))
    return dict(zip(WITH_CASES, real_caffe2.call("predictors.run_bundles", jobs), strict=True))


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    return run_converted(tmp_path_factory.mktemp("converted"), lambda bundle: None)


@pytest.fixture(scope="module")
def packed_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("packed")


@pytest.fixture(scope="module")
def packed(packed_folder):
    return run_converted(packed_folder, half_precision.pack_dense_layers)


@pytest.mark.parametrize("name", WITH_CASES)
def test_a_converted_bundle_gives_the_recorded_answers(converted, name):
    assert not isinstance(converted[name], str), converted[name]
    for got, (_, want) in zip(converted[name], bundle_cases(name), strict=True):
        assert_all_match(got, want)


@pytest.mark.parametrize("name", WITH_CASES)
def test_a_bundle_packed_to_fp16_gives_nearly_the_recorded_answers(packed, name):
    assert not isinstance(packed[name], str), packed[name]
    for got, (_, want) in zip(packed[name], bundle_cases(name), strict=True):
        for blob in (blob for blob in want if want[blob].dtype == np.float32):
            np.testing.assert_allclose(got[blob], want[blob], atol=5e-3 * np.abs(want[blob]).max(initial=1))


@pytest.mark.parametrize("name", WITH_CASES)
def test_doppio_and_caffe2_agree_on_a_bundle_packed_to_fp16(packed, packed_folder, name):
    predictor = doppio.load(packed_folder / name)
    for (inputs, _), want in zip(bundle_cases(name), packed[name], strict=True):
        assert_all_match(predictor.run(inputs), want)


def test_caffe2_sees_the_same_table_of_contents_after_writing_back(tmp_path):
    source = BUNDLES / "named_with_plan" / "model.minidb"
    minidb.write(tmp_path / "copy", read_bundle(source))
    before, after = (real_caffe2.call("predictors.table_of_contents", str(p)) for p in (source, tmp_path / "copy"))
    assert "plans {" in before
    assert after == before


def test_parameters_of_every_type_and_size_arrive(tmp_path):
    values = np.arange(-3, 3).reshape(2, 3)
    parameters = {str(dtype): values.astype(dtype.numpy) for dtype in TYPE_CODES}
    parameters["string"] = np.array([b"", b"\xff\0"], object)
    parameters |= {"scalar": np.array(2.5), "empty": np.ones((0, 3)), "chunked": np.arange(2_000_001, dtype=np.int32)}
    net = doppio.Net()
    doppio.export(tmp_path / "model", net, parameters, [], [net.Copy(name, f"{name}_out") for name in parameters])
    [got] = real_caffe2.run_bundle(tmp_path / "model", [{}])
    assert_all_match(got, {f"{name}_out": array for name, array in parameters.items()})


@pytest.mark.parametrize("options", [{}, {"name": "v2", "net_type": "dag", "num_workers": 2, "trainer_prefix": "sgd"}])
def test_an_export_with_both_init_nets_runs(tmp_path, options):
    net, global_init, extra_init = doppio.Net(), doppio.Net(), doppio.Net()
    global_init.FbGemmPack("w", "packed")
    extra_init.Scale("b", "total", scale=10.0)
    net.FbFCPacked(["x", "packed", "b"], "h")
    net.Add(["total", "b"], "total")
    net.Add(["h", "total"], "y")
    x, w, b = np.float32([[1, 2], [3, 4]]), np.float32([[1, 0], [0.5, 2], [-1, 1]]), np.float32([1, 2, 3])
    path, inits = tmp_path / "model", {"global_init_net": global_init, "extra_init_net": extra_init}
    doppio.export(path, net, {"w": w, "b": b}, ["x"], ["y"], **inits, **options)
    first, second = real_caffe2.run_bundle(path, [{"x": x}] * 2, options.get("name", ""))
    assert_all_match(first, {"y": x @ w.T + 12 * b})
    assert_all_match(second, {"y": x @ w.T + 13 * b})


def test_an_export_without_parameters_runs(tmp_path):
    net = doppio.Net()
    doppio.export(tmp_path / "model", net, {}, ["x"], [net.Relu("x", "x")])
    [got] = real_caffe2.run_bundle(tmp_path / "model", [{"x": np.float32([-1, 2])}])
    assert_all_match(got, {"x": np.float32([0, 2])})


def test_the_example_classifies_digits():
    _, pixels, _, labels = train_digits.split()
    [got] = real_caffe2.run_bundle(doppio.examples.DIGITS, [{"pixels": pixels}])
    assert np.mean(got["probabilities"].argmax(axis=1) == labels) > 0.96


def test_an_added_gradient_is_the_one_that_caffe2_derived(tmp_path):
    bundle = read_bundle(BUNDLES / "saliency")
    bundle.predict.ops = [*takewhile(lambda op: "score_autogen_grad" not in op.outputs, bundle.predict.ops)]
    bundle.outputs, bundle.predict.external_outputs = ["score"], ["score"]
    minidb.write(path := tmp_path / "model", bundle)
    convert(path, path, gradient=["score:data"])
    inputs, recorded = zip(*bundle_cases("saliency"), strict=True)
    for got, want in zip(real_caffe2.run_bundle(path, inputs), recorded, strict=True):
        assert_all_match(got, {blob: want[blob] for blob in ("score", "data_grad")})
