import shutil

import pytest

from doppio.formats.reading import read_model
from tests.corpus import BUNDLE_INDEX, BUNDLES


@pytest.mark.parametrize("name", BUNDLE_INDEX)
def test_every_bundle_of_the_corpus_has_its_recorded_interface(name):
    model, recorded = read_model(BUNDLES / name), BUNDLE_INDEX[name]
    assert (model.name, model.platform) == (name, "caffe2_netdef")
    assert sorted(input.name for input in model.inputs) == sorted(recorded["fed_inputs"] + recorded["unfed_inputs"])
    assert model.outputs == recorded["outputs"]


def test_a_lone_file_is_named_after_its_stem(tmp_path):
    shutil.copy(BUNDLES / "mlp" / "model.minidb", tmp_path / "ranker.v2.db")
    assert read_model(tmp_path / "ranker.v2.db").name == "ranker.v2"


def test_the_current_folder_is_named_after_itself(monkeypatch):
    monkeypatch.chdir(BUNDLES / "mlp")
    assert read_model(".").name == "mlp"


@pytest.mark.parametrize(("name", "file"), [("chunked", "model.minidb"), ("alexnet_tiny", "init_net.pb")])
def test_progress_rises_to_the_size_of_the_file(name, file):
    reports = []
    read_model(BUNDLES / name, progress=lambda done, total: reports.append((done, total)))
    size = (BUNDLES / name / file).stat().st_size
    positions = [done for done, total in reports if total == size]
    assert positions == sorted(positions)
    assert positions[0] < positions[-1] == size
