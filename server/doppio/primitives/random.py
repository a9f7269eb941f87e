"""Random numbers."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Literal

import numpy as np

from doppio.graph import dtypes
from doppio.graph.dtypes import Array
from doppio.primitives.graph import Type, Value
from doppio.primitives.primitive import Primitive


@dataclass(frozen=True, eq=False)
class Random(Primitive):
    """(shape) -> float64, uniform in [0, 1) or standard normal. Each thread draws from its own stream of `seed`."""

    distribution: Literal["uniform", "normal"]
    seed: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "_streams", threading.local())

    @property
    def repeatable(self) -> bool:
        return False

    def infer(self, shape: Value) -> Type:
        return Type(dtypes.float64, shape.elements())

    def compute(self, shape: Array) -> Array:
        local = vars(self)["_streams"]
        if not hasattr(local, "generator"):
            local.generator = np.random.default_rng(None if self.seed is None else self.seed % 2**64)
        draw = local.generator.random if self.distribution == "uniform" else local.generator.standard_normal
        return np.asarray(draw(shape.tolist()))
