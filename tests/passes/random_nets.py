"""Small random nets, for property tests."""

import random

import numpy as np

import doppio

_MAX_ELEMENTS = 4000


class RandomNet:
    """Grows by whichever random operator the references accept on the blobs so far."""

    def __init__(self, seed):
        self.chance, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.net, self.parameters, self.workspace = doppio.Net(), {}, doppio.Workspace()
        rank = self.chance.choice([2, 3, 4, 4, 4])
        self.input_shape = [2, *(self.chance.randint(1, 7) for _ in range(rank - 1))]
        self.workspace.feed("x", self.floats(self.input_shape))
        self.shapes = {"x": tuple(self.input_shape)}
        while len(self.net.ops) < 12:
            self.grow()

    def floats(self, shape):
        return self.numbers.standard_normal(shape, np.float32)

    def weights(self, *shape, positive=False):
        name = f"w{len(self.parameters)}"
        array = self.floats(shape) / np.float32(np.sqrt(np.prod(shape[1:])))
        self.parameters[name] = np.abs(array) + np.float32(0.5) if positive else array
        self.workspace.feed(name, self.parameters[name])
        return name

    def grow(self):
        x = self.chance.choice(list(self.shapes)[-3:])
        type, inputs, arguments = self.chance.choice(self.candidates(x, self.shapes[x]))()
        in_place = type in ("Relu", "Tanh", "Scale", "Sum") and self.chance.random() < 0.5
        y = x if in_place else f"y{len(self.net.ops)}"
        outputs = [y, f"{y}_extra"] if type in ("Concat", "Reshape") else [y]
        step, trial = doppio.Net(), doppio.Workspace(self.workspace)
        getattr(step, type)(inputs, outputs, **arguments)
        try:
            trial.run(step)
        except doppio.Error:
            return
        if (result := trial.fetch(y)).ndim and 0 < result.size <= _MAX_ELEMENTS:
            self.workspace.feed(y, result)
            self.net.ops += step.ops
            self.shapes[y] = result.shape

    def candidates(self, x, shape):
        pick, between, weights = self.chance.choice, self.chance.randint, self.weights
        rank, order = len(shape), pick(["NCHW", "NCHW", "NHWC"])
        axis, channels = between(0, rank - 1), shape[min(1, rank - 1) if order == "NCHW" else -1]
        alike = pick([name for name in self.shapes if self.shapes[name] == shape])
        kernel, filters, split = between(1, 3), between(1, 9), max(axis, 1)
        window = {"kernel": kernel, "stride": between(1, 2), "pad": between(0, kernel - 1), "order": order}
        ends = [between(1, size) if each == axis else -1 for each, size in enumerate(shape)]

        def conv(group):
            count, depth = (filters, channels) if group == 1 else (channels, 1)
            layout = (depth, kernel, kernel) if order == "NCHW" else (kernel, kernel, depth)
            return "Conv", [x, weights(count, *layout), weights(count)][: between(2, 3)], {**window, "group": group}

        def batch_norm():
            statistics = [weights(channels), weights(channels), weights(channels), weights(channels, positive=True)]
            return "SpatialBN", [x, *statistics], {"is_test": 1, "order": order}

        anywhere = [
            lambda: (pick(["Relu", "Tanh", "Sigmoid", "LeakyRelu", "Copy", "Abs", "Negative"]), [x], {}),
            lambda: ("Scale", [x], {"scale": -0.7}),
            lambda: ("Clip", [x], {"min": -0.5, "max": 0.9}),
            lambda: (pick(["Add", "Sub", "Mul", "Sum", "Max"]), [x, alike], {}),
            lambda: (pick(["Add", "Sub", "Mul"]), [x, pick(list(self.shapes))], {}),
            lambda: (pick(["Add", "Sub", "Mul"]), [x, weights(shape[axis])], {"broadcast": 1, "axis": axis}),
            lambda: ("FC", [x, weights(filters, int(np.prod(shape[split:]))), weights(filters)], {"axis": split}),
            lambda: ("Transpose", [x], {"axes": self.chance.sample(range(rank), rank)}),
            lambda: ("Concat", [x, alike], {"axis": axis}),
            lambda: ("Slice", [x], {"starts": [0] * rank, "ends": ends}),
            lambda: (pick(["ReduceMean", "ReduceMax", "ReduceSum"]), [x], {"axes": [axis], "keepdims": between(0, 1)}),
            lambda: (pick(["Softmax", "Flatten"]), [x], {"axis": axis}),
            lambda: ("Reshape", [x], {"shape": [0, -1, *shape[-1:]]}),
            lambda: ("ExpandDims", [x], {"dims": [axis]}),
            lambda: ("BatchMatMul", [x, alike], {"trans_b": 1}),
        ]
        on_images = [
            lambda: conv(1),
            lambda: conv(channels),
            batch_norm,
            lambda: (pick(["MaxPool", "AveragePool"]), [x], window),
            lambda: ("AveragePool", [x], {"global_pooling": 1, "order": order}),
        ]
        return anywhere + on_images * 3 * (rank == 4)
