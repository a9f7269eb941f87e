import json
import subprocess
import sys

import numpy as np
import pytest

import doppio
from tests import bundles
from tests.corpus import BUNDLES, assert_all_match, bundle_cases


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "doppio", *map(str, arguments)], capture_output=True, text=True)


def test_run_writes_the_outputs(tmp_path):
    inputs, outputs = bundle_cases("lstm_tiny")[1]
    np.savez(tmp_path / "in.npz", **inputs)
    done = command("run", BUNDLES / "lstm_tiny", "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz")
    assert (done.returncode, done.stderr) == (0, "")
    assert_all_match(dict(np.load(tmp_path / "out.npz")), outputs)


def test_run_writes_strings_without_pickle_under_any_name(tmp_path):
    net = doppio.Net()
    net.Copy("x", "file")
    np.savez(tmp_path / "in.npz", x=["one", "zwölf"])
    command(
        "run",
        bundles.export(tmp_path, net, ["x"], ["file"]),
        "--input",
        tmp_path / "in.npz",
        "--output",
        tmp_path / "o",
    )
    assert np.load(tmp_path / "o")["file"].tolist() == [b"one", "zwölf".encode()]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("1,2,3"), "not a whole .npz file"),
        (lambda path: np.savez(path, data=np.array([{}])), "cannot read its arrays"),
        (lambda path: np.savez(path, np.zeros(3)), "unknown input 'arr_0'"),
    ],
)
def test_run_refuses_bad_input_in_one_line_and_writes_nothing(tmp_path, write, message):
    write(tmp_path / "in.npz")
    done = command("run", BUNDLES / "mlp", "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr
    assert not (tmp_path / "out.npz").exists()


def test_inspect_shows_the_nets_and_the_plan():
    text = command("inspect", BUNDLES / "mlp_fp16_packed").stdout
    for expected in ("Inputs", "Outputs", "Global init net", "FbGemmPack", "Predict init net", "FbFCPacked", "Linear"):
        assert expected in text
    assert "Rows\n  independent\n" in text


def test_inspect_as_json_has_state_and_nested_plans():
    report = json.loads(command("inspect", "--json", BUNDLES / "control_flow").stdout)
    assert report["outputs"][0] == {"name": "y", "dtype": "float32", "shape": [-1, 3]}
    assert report["parameter_bytes"] == 848
    assert report["batching"]["obstacle"].startswith("If 'h'")
    assert [len(step["plans"]) for step in report["plan"] if step["plans"]] == [2, 1]
    assert report["python_steps"] == report["unsupported_operators"] == report["state"] == []


def test_inspect_lists_python_steps_and_unsupported_operators(tmp_path):
    net = doppio.Net()
    net.GivenTensorStringFill([], "words", shape=[2], values=["no", "yes"])
    net.Gather(["words", "x"], "y")
    path = bundles.export(tmp_path, net, ["x"], ["y"])
    assert doppio.load(path).run({"x": [1, 1, 0]})["y"].tolist() == [b"yes", b"yes", b"no"]
    assert json.loads(command("inspect", "--json", path).stdout)["python_steps"] == ["Gather 'y'"]
    net.Levitate("y", "y")
    done = command("inspect", bundles.export(tmp_path, net, ["x"], ["y"]))
    assert done.returncode == 0
    assert done.stdout.endswith("Unsupported operators\n  Levitate\n")
