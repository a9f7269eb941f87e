"""Whichever way a model was saved with Caffe2, doppio finds its interface and gives Caffe2's answers."""

import pytest

import doppio
from doppio.cli.convert import convert
from doppio.formats.reading import read_model
from tests.corpus import assert_all_match
from tests.oracle import real_caffe2

ARCHITECTURES = ["lenet", "scoped_residual", "ranker", "two_towers", "text_classifier", "lstm", "finished_in_place"]
LAYOUTS = [
    "predictor_bundle",
    "mobile_pair",
    "zoo_pair",
    "zero_filled_pair",
    "whole_workspace_pair",
    "undeclared_text_pair",
]

pytestmark = [
    pytest.mark.caffe2,
    pytest.mark.parametrize("architecture", ARCHITECTURES),
    pytest.mark.parametrize("layout", LAYOUTS),
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    built = real_caffe2.call("user_models.build", str(root), ARCHITECTURES, LAYOUTS)
    return {key: (root.joinpath(*key), cases, results) for key, (cases, results) in built.items()}


def test_the_interface_is_found(models, architecture, layout):
    folder, cases, results = models[architecture, layout]
    model = read_model(folder)
    assert {input.name for input in model.inputs} == set(cases[0])
    assert set(model.outputs) >= set(results[0])


@pytest.mark.parametrize("converted", [False, True], ids=["as_saved", "converted"])
def test_the_answers_are_those_of_caffe2(models, architecture, layout, converted, tmp_path):
    path, cases, results = models[architecture, layout]
    if converted:
        convert(path, path := tmp_path / "model.minidb")
    predictor = doppio.load(path)
    for inputs, want in zip(cases, results, strict=True):
        got = predictor.run(inputs)
        assert_all_match({blob: got[blob] for blob in want}, want)
