import numpy as np

import doppio
from examples import train_digits


def held_out_accuracy(path):
    _, pixels, _, labels = train_digits.split()
    probabilities = doppio.load(path).run({"pixels": pixels})["probabilities"]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    return np.mean(probabilities.argmax(axis=1) == labels)


def test_the_shipped_model_has_the_documented_interface():
    predictor = doppio.load(doppio.examples.DIGITS)
    assert predictor.inputs == (doppio.TensorSpec("pixels", doppio.float32, (-1, 64)),)
    assert predictor.outputs == (doppio.TensorSpec("probabilities", doppio.float32, (-1, 10)),)


def test_the_shipped_model_classifies_digits_that_it_never_saw():
    assert held_out_accuracy(doppio.examples.DIGITS) > 0.96


def test_the_script_trains_as_good_a_model(tmp_path):
    train_digits.main(tmp_path / "digits.minidb")
    assert held_out_accuracy(tmp_path / "digits.minidb") > 0.96
