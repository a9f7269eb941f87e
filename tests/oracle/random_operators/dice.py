import numpy as np

import doppio
from tests.operator_cases import Case

GENERATORS = {}
FLOAT, INDEX = np.float32, (np.int32, np.int64)


def draws(types):
    def register(generator):
        GENERATORS.update(dict.fromkeys(types.split(), generator))
        return generator

    return register


class Dice:
    def __init__(self, type, seed, salt):
        self.type, self.seed = type, seed
        self.rng = np.random.default_rng([seed, salt])

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def maybe(self, value):
        """Half the time None, which leaves an argument or an input out."""
        return value if self.chance() else None

    def flag(self):
        return self.pick(None, 0, 1, 1)

    def number(self, low=-2.0, high=2.0):
        return float(self.rng.uniform(low, high))

    def order(self):
        return self.pick(None, "NCHW", "NHWC", "NHWC")

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def nearly(self, size):
        """Now and then wrong."""
        return size + self.chance(0.04)

    def batch(self):
        return 0 if self.chance(0.1) else self.int(1, 5)

    def sizes(self, count, low=1, high=5):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=1, most=4, *, empty=True):
        rank = self.int(least, most)
        return [self.batch() if empty else self.int(1, 5), *self.sizes(rank)][:rank]

    def floats(self, shape, dtype=FLOAT):
        return np.asarray(self.rng.standard_normal(shape)).astype(dtype)

    def positive(self, shape):
        return np.asarray(self.rng.uniform(0.1, 3, shape)).astype(FLOAT)

    def ints(self, shape, low, high, dtype=None):
        return np.asarray(self.rng.integers(low, high + 1, shape)).astype(dtype or self.pick(*INDEX))

    def indices(self, shape, size, dtype=None):
        """Below `size`, but now and then equal to it."""
        return self.ints(shape, 0, max(self.nearly(size) - 1, 0), dtype)

    def bools(self, shape):
        return np.asarray(self.rng.random(shape) < 0.5)

    def strings(self, shape):
        words = [bytes(self.ints(self.int(0, 4), 97, 99, np.uint8)) for _ in range(int(np.prod(shape)))]
        return np.array(words, object).reshape(shape)

    def tensor(self, shape, *dtypes):
        dtype = self.pick(*dtypes or (FLOAT, FLOAT, np.int32, np.int64))
        return self.floats(shape, dtype) if np.dtype(dtype).kind == "f" else self.ints(shape, -5, 5, dtype)

    def lengths(self, rows=None, least=0):
        return self.ints(self.batch() if rows is None else rows, least, 4, np.int32)

    def image(self, order, batch, channels, spatial):
        return self.floats([batch, *spatial, channels] if order == "NHWC" else [batch, channels, *spatial])

    def op(self, *inputs, outputs=1, in_place=0.0, setup=None, **arguments):
        """With the chance `in_place`, the first output is the first input. `setup` first rewrites the second input."""
        blobs = {f"x{index}": array for index, array in enumerate(inputs) if array is not None}
        names = [f"y{index}" for index in range(outputs)]
        if self.chance(in_place):
            names[0] = "x0"
        net = doppio.Net("case")
        if setup:
            getattr(net, setup)("x1", "x1")
        getattr(net, self.type)(
            list(blobs), names, **{key: each for key, each in arguments.items() if each is not None}
        )
        return Case(f"{self.type}/{self.seed}", net.ops, blobs, None)
