import gzip
import io
import os
import pickle
import shutil

import numpy as np
import pytest

from doppio.formats.reading import read_model
from tests.corpus import BUNDLES, assert_all_match
from tests.formats.refusals import refusal

ALEXNET, SQUEEZENET = BUNDLES / "alexnet_tiny", BUNDLES / "squeezenet_tiny"
INIT, PREDICT = (ALEXNET / "init_net.pb").read_bytes(), (ALEXNET / "predict_net.pb").read_bytes()
MINIDB = (BUNDLES / "mlp" / "model.minidb").read_bytes()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 6181001\n"


def fill(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def assert_is_alexnet(model):
    assert [input.name for input in model.inputs] == ["data"]
    assert_all_match(model.parameters, read_model(ALEXNET).parameters)


def npz():
    np.savez(archive := io.BytesIO(), x=np.zeros(3))
    return archive.getvalue()


@pytest.mark.parametrize(
    ("init", "predict"),
    [
        ("init_net.pb", "exec_net.pb"),
        ("model_init.pb", "model.pb"),
        ("x_init.model", "x.model"),
        ("init_model.netdef", "model.netdef"),
        ("predict_net.pb", "init_net.pb"),
        ("a", "b.minidb"),
    ],
)
def test_a_pair_is_found_under_any_names_from_its_folder_or_either_file(tmp_path, init, predict):
    clutter = {"README.md": b"# AlexNet\nname: x\n", "__init__.py": b"", "cases.npz": npz(), "._a": b"\0\5\26\7"}
    fill(tmp_path, {init: INIT, predict: PREDICT, **clutter})
    for path in tmp_path, tmp_path / init, tmp_path / predict:
        assert_is_alexnet(read_model(path))


def test_a_minidb_is_found_under_any_name(tmp_path):
    assert read_model(fill(tmp_path, {"predict_net.pb": MINIDB, "notes": b"hello"})).outputs == ["prob", "fc2"]


def test_the_init_net_may_be_elsewhere_and_the_two_may_be_swapped(tmp_path):
    predict = fill(tmp_path, {"net": PREDICT}) / "net"
    assert_is_alexnet(read_model(predict, init=ALEXNET / "init_net.pb"))
    assert_is_alexnet(read_model(tmp_path, init=ALEXNET / "init_net.pb"))
    assert_is_alexnet(read_model(ALEXNET / "init_net.pb", init=predict))
    assert "name one with --init" in refusal(predict)


def test_a_text_copy_beside_the_binary_net_is_no_second_model(tmp_path):
    shutil.copytree(SQUEEZENET, tmp_path, dirs_exist_ok=True)
    (tmp_path / "predict_net.pbtxt").rename(tmp_path / "readable.txt")
    assert read_model(tmp_path).outputs == ["softmaxout"]


def test_a_choice_is_never_guessed(tmp_path):
    retrained = INIT[:1000] + INIT[1000:].replace(b"\x2d\x00", b"\x2d\x01", 1)
    inits = fill(tmp_path / "inits", {"a": INIT, "b": retrained, "net": PREDICT})
    assert "found a, b; choose with --init" in refusal(inits)
    assert "expected one model, found a, b" in refusal(fill(tmp_path / "bundles", {"a": MINIDB, "b": MINIDB}))
    assert "expected one model" in refusal(fill(tmp_path / "both", {"a": MINIDB, "i": INIT, "p": PREDICT}))


def test_passing_over_a_damaged_net_is_said(tmp_path):
    with pytest.warns(UserWarning, match="new_init cannot be read"):
        read_model(fill(tmp_path, {"old_init": INIT, "new_init": INIT[:999], "net": PREDICT}))


def test_a_wrong_init_is_refused():
    predict, init = ALEXNET / "predict_net.pb", ALEXNET / "init_net.pb"
    assert "both predict nets" in refusal(predict, init=predict)
    assert "both init nets" in refusal(init, init=init)
    assert "belongs to another model" in refusal(predict, init=SQUEEZENET / "init_net.pb")
    assert "has its own init nets" in refusal(BUNDLES / "mlp" / "model.minidb", init=init)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "git lfs pull"),
        (b"<!DOCTYPE html><title>404</title>", "failed download"),
        (npz(), ".npz archive"),
        (gzip.compress(MINIDB), "unpack it first"),
        (pickle.dumps({"blobs": {}}), "pickle"),
        (b'{"data": [1, [1, 3]]}', "JSON"),
        (b'name: "LeNet"\nlayer { type: "Input" }', 'no field named "layer"'),
        (b"\xff\xd8\xff\xe0 JFIF", "begins with"),
        (MINIDB[:5], "cut short"),
        (PREDICT[:100], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_with_the_cause(tmp_path, content, cause):
    assert cause in refusal(fill(tmp_path, {"model": content}) / "model")


@pytest.mark.parametrize("damaged", ["init_net.pb", "predict_net.pb"])
@pytest.mark.parametrize("damage", ["empty", "LFS", "cut short"])
def test_the_damaged_half_of_a_pair_is_named(tmp_path, damaged, damage):
    files = {"init_net.pb": INIT, "predict_net.pb": PREDICT}
    files[damaged] = {"empty": b"", "LFS": LFS_POINTER, "cut short": files[damaged][:333]}[damage]
    message = refusal(fill(tmp_path, files))
    assert damaged in message
    assert damage in message


def test_a_path_that_holds_nothing_is_named(tmp_path):
    assert "found no model" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    assert "expected a file" in refusal(tmp_path / "pipe")
