"""Random operands for products and convolutions, scaled so that results are near 1."""

import math

import numpy as np

from doppio.primitives.elementwise import Activation

ACTIVATIONS = [
    Activation("clip", -0.5, 0.75),
    Activation("leaky_relu", 0.1),
    *map(Activation, ["none", "relu", "sigmoid", "tanh", "gelu", "gelu_tanh", "swish"]),
]


def normal(*shape):
    """Seeded by the shape."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def weights(*shape):
    """[outputs, ...]"""
    scale = max(math.prod(shape[1:]), 1) ** -0.5
    return np.random.default_rng((1, *shape)).standard_normal(shape, np.float32) * np.float32(scale)


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)})
