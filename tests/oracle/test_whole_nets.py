import pytest

import doppio
from tests.corpus import assert_all_match
from tests.oracle import real_caffe2

RECURRENT = ["stacked_lstm", "normalized_milstm", "unrolled_lstm", "bidirectional_gru", "attention"]
ARCHITECTURES = [*RECURRENT, "brew_cond", "nested_control"]

pytestmark = [pytest.mark.caffe2, pytest.mark.parametrize("architecture", ARCHITECTURES)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return root, real_caffe2.call("whole_nets.build", str(root), ARCHITECTURES)


def test_a_bundle_gives_the_answers_of_caffe2(models, architecture):
    root, built = models
    predictor = doppio.load(root / architecture / "bundle")
    for inputs, want in zip(*built[architecture], strict=True):
        assert_all_match(predictor.run(inputs), want)


def test_the_inputs_of_a_pair_that_declares_none_are_found(models, architecture):
    root, built = models
    cases, _ = built[architecture]
    assert {spec.name for spec in doppio.load(root / architecture / "pair").inputs} == set(cases[0])
