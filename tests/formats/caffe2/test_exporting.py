import copy
import errno
import os

import numpy as np
import pytest

import doppio
from doppio.formats.caffe2 import messages
from doppio.formats.reading import read_bundle, read_model
from tests.corpus import assert_all_match
from tests.formats.caffe2.records import stored_net


@pytest.fixture
def arguments():
    net, global_init, extra_init = doppio.Net("scorer"), doppio.Net(), doppio.Net()
    global_init.Scale("b", "doubled_b", scale=2.0)
    extra_init.Sum(["b", "doubled_b"], "offset")
    net.FC(["x", "w", "doubled_b"], "h", device_option=doppio.DeviceOption(extra_info=("stage:1",)))
    net.Add(["h", "offset"], "y")
    return {
        "predict_net": net,
        "parameters": {"w": np.arange(6, dtype=np.float32).reshape(3, 2).T, "b": np.float32([1, 2])},
        "inputs": ["x"],
        "outputs": ["y"],
        "shapes": {"x": [-1, 3]},
        "global_init_net": global_init,
        "extra_init_net": extra_init,
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.minidb"


def test_the_init_nets_follow_the_load_and_the_placeholders(path, arguments):
    doppio.export(path, **arguments)
    assert [op.type for op in stored_net(path, "GLOBAL_INIT").op] == ["Load", "Scale"]
    assert [op.type for op in stored_net(path, "PREDICT_INIT").op] == ["ConstantFill", "ConstantFill", "Sum"]
    model = read_model(path)
    assert [(input.name, input.example_shape) for input in model.inputs] == [("x", (1, 3))]
    assert (model.outputs, model.placeholder_count) == (["y"], 2)
    assert model.predict.ops[0].device_option.extra_info == ("stage:1",)
    assert_all_match(model.parameters, arguments["parameters"])


def test_blobs_from_the_init_nets_are_declared_to_caffe2(path, arguments):
    doppio.export(path, **arguments)
    assert stored_net(path, "PREDICT").external_input == ["x", "w", "b", "doubled_b", "offset"]


def test_the_options_are_recorded(path, arguments):
    arguments["predict_net"].args["model_id"] = 7
    doppio.export(path, **arguments, name="v2", net_type="dag", num_workers=np.int64(4), trainer_prefix="sgd")
    bundle = read_bundle(path)
    assert (bundle.name, bundle.predict.type, bundle.predict.num_workers) == ("v2", "dag", 4)
    assert bundle.application_info == {"doppio.trainer_prefix": "sgd"}
    assert bundle.global_init.args == bundle.predict_init.args == {"model_id": 7}


def test_the_nets_given_stay_as_they_are(path, arguments):
    arguments["predict_net"].args["model_id"] = 7
    before = copy.deepcopy(arguments)
    doppio.export(path, **arguments, net_type="dag")
    for net in "predict_net", "global_init_net", "extra_init_net":
        assert messages.net_to_bytes(arguments[net]) == messages.net_to_bytes(before[net])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"predict_net": "net.pb"}, "predict_net must be a doppio.Net, got str"),
        ({"parameters": ["w", "b"]}, "parameters must map names to arrays"),
        ({"parameters": {"b": [1.0]}}, "predict_net reads 'w'"),
        ({"parameters": {"w": [1.0]}}, "global_init_net reads 'b'"),
        ({"parameters": {"b": [1.0], "w": [[1], [1, 2]]}}, "parameter 'w': not an array"),
        ({"parameters": {"b": [1.0], "w": np.uint64([1])}}, "parameter 'w': Caffe2 files cannot hold uint64"),
        ({"parameters": {"b": [1.0], "w": [1.0], "a#%b": [1.0]}}, "reserves '#%'"),
        ({"parameters": {"b": [1.0], "w": [1.0], "\ud800": [1.0]}}, "UTF-8"),
        ({"extra_init_net": None}, "predict_net reads 'offset'"),
        ({"inputs": ["x", "x"]}, "inputs repeats 'x'"),
        ({"inputs": ["x", 3]}, "inputs must be named by strings"),
        ({"inputs": ["x", "w"]}, "'w' cannot be both a parameter and an input"),
        ({"outputs": ["w"]}, "'w' cannot be both a parameter and an output"),
        ({"outputs": ["z"]}, "no operator produces the output 'z'"),
        ({"outputs": []}, "at least one output"),
        ({"shapes": {"X": [1, 3]}}, "shapes names 'X'"),
        ({"shapes": {"x": 3}}, "the shape of 'x' must be a list of sizes"),
        ({"shapes": {"x": [1, -3]}}, "the shape of 'x' must be a list of sizes"),
        ({"num_workers": 0}, "num_workers must be a positive integer"),
        ({"name": 5}, "name must be a string"),
    ],
)
def test_a_refused_export_names_the_cause_and_leaves_the_old_file(path, arguments, change, cause):
    path.write_bytes(b"old")
    with pytest.raises(doppio.Error, match=cause):
        doppio.export(path, **arguments | change)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_full_disk_leaves_the_old_file(path, arguments, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(doppio.Error, match=f"cannot write {path}: No space left"):
        doppio.export(path, **arguments)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_reader_of_the_old_file_is_not_disturbed(path, arguments):
    path.write_bytes(b"old")
    path.chmod(0o640)
    with path.open("rb") as reader:
        doppio.export(path, **arguments)
        assert reader.read() == b"old"
    assert (read_model(path).outputs, path.stat().st_mode & 0o777) == (["y"], 0o640)


@pytest.mark.parametrize(("where", "cause"), [("absent/model", "No such file"), (".", "not a regular file")])
def test_a_bad_destination_is_named(tmp_path, arguments, where, cause):
    with pytest.raises(doppio.Error, match=cause):
        doppio.export(tmp_path / where, **arguments)


def test_a_net_without_parameters_needs_no_keyword_for_them(tmp_path):
    net = doppio.Net()
    net.Relu("x", "y")
    doppio.export(tmp_path / "relu.minidb", predict_net=net, inputs=["x"], outputs=["y"])
    assert doppio.load(tmp_path / "relu.minidb").run({"x": np.float32([[-1, 2]])})["y"].tolist() == [[0, 2]]
