import re
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import doppio
from doppio.cli.main import app
from doppio.formats.reading import read_model
from tests.corpus import BUNDLES, assert_all_match, bundle_cases


def convert(*arguments):
    result = CliRunner().invoke(app, ["convert", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def destination(tmp_path):
    return tmp_path / "converted.minidb"


@pytest.fixture
def linear(tmp_path):
    """y = x . [2049, 1], where float16 rounds 2049 to 2048. The names have colons, as TensorFlow's do."""
    net = doppio.Net()
    net.FC(["x:0", "w", "b"], "y:0")
    parameters = {"w": np.float32([[2049, 1]]), "b": np.float32([0])}
    doppio.export(tmp_path / "linear", net, parameters, ["x:0"], ["y:0"], shapes={"x:0": [1, 2]})
    return tmp_path / "linear"


@pytest.mark.parametrize("name", ["squeezenet_tiny", "thread_state", "init_nets_undeclared"])
def test_a_converted_model_has_the_same_interface_and_answers(name, destination):
    convert(BUNDLES / name, destination)
    predictor = doppio.load(destination)
    assert predictor.inputs == doppio.load(BUNDLES / name).inputs
    for inputs, want in bundle_cases(name):
        assert_all_match(predictor.run(inputs), want)


@pytest.mark.parametrize("name", ["mlp", "dlrm_small", "lstm_tiny", "control_flow"])
def test_fp16_packs_every_layer_and_reports_an_error_of_the_right_size(name, destination):
    report = convert(BUNDLES / name, destination, "--fp16")
    assert "FC" not in [op.type for op in read_model(destination).predict.walk()]
    reported = max(map(float, re.findall(r": at most (\S+), in values", report)))
    predictor = doppio.load(destination)
    runs = [(predictor.run(inputs), want) for inputs, want in bundle_cases(name)]
    seen = max(np.abs(got[blob] - want[blob]).max(initial=0) for got, want in runs for blob in want)
    assert 0 < seen < 1e-2
    assert seen / 30 < reported < seen * 30


def test_fp16_in_place_reports_the_exact_weight_error(linear):
    report = convert(linear, linear, "--fp16")
    assert "1 of 1\nWeight error: at most 1.00e+00 absolute, 4.88e-04 relative\nOutput error on random" in report
    assert doppio.load(linear).run({"x:0": np.float32([[1, 0]])})["y:0"] == 2048


def test_a_model_that_doppio_cannot_run_is_still_converted(tmp_path, destination):
    net = doppio.Net()
    net.HomeMade(net.FC(["x", "w", "b"]), "y")
    doppio.export(tmp_path / "model", net, {"w": np.float32([[1e6]]), "b": np.float32([0])}, ["x"], ["y"])
    with pytest.warns(UserWarning, match="1 weights do not fit in float16"):
        assert re.search("not measured.*HomeMade", convert(tmp_path / "model", destination, "--fp16"))
    assert [op.type for op in read_model(destination).predict.ops] == ["FbFCPacked", "HomeMade"]


@pytest.mark.parametrize("options", [[], ["--fp16"]])
def test_each_gradient_becomes_an_output(linear, destination, options):
    convert(linear, destination, "--gradient", "y:0:x:0", "--gradient", "y:0:w", *options)
    got = doppio.load(destination).run({"x:0": np.float32([[0, 1], [0, 2]])})
    want = {"y:0": [[1], [2]], "x:0_grad": [[2049, 1], [2049, 1]], "w_grad": [[0, 3]]}
    assert_all_match(got, {blob: np.float32(values) for blob, values in want.items()})


@pytest.mark.parametrize(("request_", "cause"), [("y", "expects OUTPUT:INPUT"), ("y:0:z", "no blob 'z'")])
def test_a_bad_gradient_writes_nothing(linear, destination, request_, cause):
    with pytest.raises(doppio.Error, match=cause):
        convert(linear, destination, "--gradient", request_)
    assert not destination.exists()


def test_the_other_half_of_a_pair_is_not_overwritten(tmp_path):
    pair = shutil.copytree(BUNDLES / "alexnet_tiny", tmp_path / "pair")
    with pytest.raises(doppio.Error, match="exists and is not a minidb bundle"):
        convert(pair / "init_net.pb", pair / "predict_net.pb")
    assert (pair / "predict_net.pb").read_bytes() == (BUNDLES / "alexnet_tiny" / "predict_net.pb").read_bytes()
