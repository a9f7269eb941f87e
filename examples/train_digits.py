"""Trains the example model, a small classifier of handwritten digits, and exports it.

    python examples/train_digits.py [DESTINATION]

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
from the UCI Machine Learning Repository, under CC BY 4.0.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import doppio

BRIGHTEST = 16
IN_THE_PACKAGE = Path(__file__).resolve().parents[1] / "server" / "doppio" / "examples" / "digits.minidb"


def split():
    """Training pixels, held-out pixels, training labels and held-out labels."""
    pixels, labels = load_digits(return_X_y=True)
    return train_test_split(pixels.astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=0)


def train(pixels, labels):
    with threadpool_limits(1):  # the matrices are so small that threads only wait for each other
        return MLPClassifier([64], alpha=0.1, max_iter=1000, random_state=0).fit(pixels / BRIGHTEST, labels)


def export(classifier, path):
    net = doppio.Net("digits")
    net.FC(["pixels", "hidden_w", "hidden_b"], "hidden")
    net.Relu("hidden", "hidden")
    net.FC(["hidden", "score_w", "score_b"], "scores")
    net.Softmax("scores", "probabilities")

    # FC wants weights as [outputs, inputs]. The first layer absorbs the scaling, so clients send raw pixels.
    parameters = {
        "hidden_w": classifier.coefs_[0].T / BRIGHTEST,
        "hidden_b": classifier.intercepts_[0],
        "score_w": classifier.coefs_[1].T,
        "score_b": classifier.intercepts_[1],
    }
    doppio.export(
        path,
        predict_net=net,
        parameters={name: array.astype(np.float32) for name, array in parameters.items()},
        inputs=["pixels"],
        outputs=["probabilities"],
        shapes={"pixels": [-1, 64], "probabilities": [-1, 10]},
    )


def main(path=IN_THE_PACKAGE):
    pixels, held_out_pixels, labels, held_out_labels = split()
    classifier = train(pixels, labels)
    export(classifier, path)
    accuracy = classifier.score(held_out_pixels / BRIGHTEST, held_out_labels)
    print(f"Wrote {path}: {accuracy:.1%} right on {len(held_out_labels)} held-out images")


if __name__ == "__main__":
    main(*sys.argv[1:])
