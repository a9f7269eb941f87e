"""On random operands, fitting or not, a native step and the Python rules refuse alike or give the same result."""

import numpy as np
import pytest

import doppio
from doppio.primitives.constants import constant_value
from doppio.primitives.elementwise import Binary, Where
from doppio.primitives.embeddings import DequantizeRows, EmbeddingBag, QuantizeRows
from doppio.primitives.indexing import Gather, GatherElements, Repeat, Scatter
from doppio.primitives.movement import Concat, Expand, Pad, Slice, Transpose
from doppio.primitives.reductions import ArgReduce, CumSum, LayerNorm, Reduce, Softmax, TopK
from tests.native import assert_matches_reference, run_native, run_reference
from tests.samples import generator, sample

TRIALS = 80


class Draw:
    """A random tensor `x`, one of its axes, and other operands that mostly fit it."""

    def __init__(self, *key):
        self.random = generator(*key)
        self.rank = self.pick(1, 2, 2, 3, 4, 5)
        self.shape = tuple(self.pick(0, *[1, 2, 3, 5] * 3) for _ in range(self.rank))
        self.axis = self.pick(*range(self.rank))
        self.x = sample(self.shape)
        self.matrix = sample((self.shape[0], self.shape[-1]))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def near(self, shape):
        """Mostly `shape` itself."""
        return tuple(size if self.random.random() < 0.9 else self.pick(0, 1, 4) for size in shape)

    def broadcastable(self, dtype=np.float32):
        shape = [self.pick(1, size) for size in self.shape[self.pick(0, 0, self.axis, self.rank) :]]
        return sample(self.near(shape), dtype)

    def resized(self):
        return self.near([self.pick(0, 1, 4) if axis == self.axis else size for axis, size in enumerate(self.shape)])

    def below(self, limit, shape):
        """Mostly in [0, limit)."""
        stray = self.random.random() < 0.15
        return np.asarray(self.random.integers(-1 * stray, max(limit, 1) + stray, shape))


def slice_case(draw):
    steps = tuple(draw.pick(1, 1, 1, 2, -1) for _ in draw.shape)
    starts = np.int64(
        [draw.pick(0, 0, 1) if step > 0 else size - 1 for size, step in zip(draw.shape, steps, strict=True)]
    )
    return Slice(steps), draw.x, starts, np.int64([draw.pick(size // 2, size // 2, 1, size) for size in draw.shape])


def bag_case(draw):
    lengths = draw.below(4, draw.pick(0, 1, 3))
    count = draw.near([abs(lengths.sum())])
    weights = draw.pick(None, sample(draw.near(count)))
    return EmbeddingBag(draw.pick("sum", "max")), draw.matrix, draw.below(draw.shape[0], count), lengths, weights


CASES = {
    "Binary": lambda d: (Binary("subtract"), d.broadcastable(), d.broadcastable()),
    "Where": lambda d: (Where(), d.broadcastable(bool), d.broadcastable(), d.broadcastable()),
    "Reduce": lambda d: (Reduce(d.pick("mean", "min"), tuple(a for a in range(d.rank) if d.pick(0, 1))), d.x),
    "ArgReduce": lambda d: (ArgReduce("max", d.axis), d.x),
    "CumSum": lambda d: (CumSum(d.axis), d.x),
    "Softmax": lambda d: (Softmax(d.axis), d.x),
    "LayerNorm": lambda d: (LayerNorm(d.axis, 1e-3), d.x, sample(d.near(d.shape[d.axis :])), None),
    "TopK": lambda d: (TopK(d.axis), d.x, d.below(4, ())),
    "Transpose": lambda d: (Transpose(tuple(d.random.permutation(d.rank).tolist())), d.x),
    "Expand": lambda d: (Expand(), d.broadcastable(), np.int64(d.shape)),
    "Slice": slice_case,
    "Concat": lambda d: (Concat(d.axis), d.x, sample(d.resized()), sample(d.resized())),
    "Pad": lambda d: (Pad(d.pick("constant", "reflect", "edge", "wrap")), d.x, d.below(3, 2 * d.rank), None),
    "Gather": lambda d: (
        Gather(d.axis, d.pick(False, True)),
        d.x,
        d.below(d.shape[d.axis], d.shape[: d.pick(0, 1, 2)]),
    ),
    "GatherElements": lambda d: (GatherElements(d.axis), d.x, d.below(d.shape[d.axis], d.resized())),
    "Scatter": lambda d: (Scatter(), d.x, d.below(d.shape[0], 3), sample(d.near((3, *d.shape[1:])))),
    "Repeat": lambda d: (Repeat(), d.x, d.below(3, d.near(d.shape[:1]))),
    "EmbeddingBag": bag_case,
    "QuantizeRows": lambda d: (QuantizeRows(d.pick(4, 8)), d.matrix),
    "DequantizeRows": lambda d: (DequantizeRows(d.pick(4, 8)), np.ones((d.shape[0], 3 * d.shape[-1]), np.uint8)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_step_agrees_with_its_rules(name):
    accepted = 0
    for trial in range(TRIALS):
        case = CASES[name](Draw(name, trial))
        try:
            run_reference(*case)
        except doppio.Error:
            with pytest.raises(doppio.Error):
                run_native(*case)
        else:
            assert_matches_reference(*case)
            accepted += 1
    assert accepted >= TRIALS // 4


def test_the_other_sizes_of_an_empty_tensor_cost_nothing():
    x, none = np.empty((2**40, 3, 0), np.float32), np.int64([])
    for primitive, *others in [
        (Binary("add"), sample((3, 1))),
        (Reduce("mean", (0, 2)),),
        (Reduce("max", (1,)),),
        (ArgReduce("max", 1),),
        (CumSum(1),),
        (Softmax(2),),
        (LayerNorm(1, 0.0), None, None),
        (TopK(1), np.int64(2)),
        (Transpose((2, 0, 1)),),
        (Concat(1), x),
        (Pad("edge"), np.int64([1, 1, 0, 1, 1, 0]), None),
        (Gather(1), np.int64([2, 0])),
        (Scatter(), none, x[:0]),
    ]:
        operands = [None if each is None else constant_value(np.asarray(each)) for each in (x, *others)]
        expected = [tuple(type.shape) for type in primitive.result_types(operands)]
        assert [result.shape for result in run_native(primitive, x, *others)] == expected, primitive
