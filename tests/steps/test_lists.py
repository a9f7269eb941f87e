"""The steps on batches of lists, and those for the features of ranking models."""

import numpy as np
import pytest

from doppio.primitives.embeddings import GatherAndFuseRows
from doppio.primitives.features import HashIds, MergeLists, SearchColumns
from doppio.primitives.lists import GatherSpans, PadSpans, SpreadLists
from tests.samples import ONE_OF_EACH_SIZE, assert_both_refuse, assert_same_bits, generator, normal, sample, sizes

each_size = pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE, ids=str)
each_index_type = pytest.mark.parametrize("index_type", [np.int32, np.int64])
each_batch = pytest.mark.parametrize("batch", [0, 1, 9000])  # the largest is shared among threads


def below(limit, count, index_type=np.int64):
    return generator(limit, int(count)).integers(0, limit, count).astype(index_type)


@each_size
@each_batch
@pytest.mark.parametrize("row", [(), (0,), (3,)], ids=str)
def test_spans_and_spreading(dtype, batch, row):
    x, lengths, width = sample((9, *row), dtype), below(5, batch, np.int32), np.array(6)
    starts = np.where(lengths > 0, below(6, batch), -99)
    assert_same_bits(GatherSpans(), x, starts, lengths, threads=2)
    assert_same_bits(PadSpans(), x, starts, lengths, width, sample((), dtype), threads=2)
    values, default = sample((int(lengths.sum()), *row), dtype), sample(row, dtype, seed=1)
    for has_spare in (False, True):
        columns = below(6 + has_spare, len(values))
        assert_same_bits(SpreadLists(has_spare), lengths, columns, values, width, default, threads=2)


@each_batch
@each_index_type
def test_hashing_and_merging(batch, index_type):
    assert_same_bits(HashIds(-3, 1009), sample((batch,), np.dtype(index_type)) * index_type(2**30 - 1), threads=2)
    first, second = below(5, batch, np.int32), below(3, batch)
    assert_same_bits(MergeLists(), first, below(7, first.sum(), index_type), second, below(9, second.sum(), index_type))


@each_batch
@pytest.mark.parametrize("inclusive", [False, True])
def test_searching_columns(batch, inclusive):
    lengths = np.arange(10)
    boundaries = np.concatenate([np.sort(below(6, length, np.float32)) for length in lengths])
    x = below(8, batch * 10, np.float32).reshape(batch, 10) - 1
    assert_same_bits(SearchColumns(inclusive), np.where(x == 3, np.nan, x), lengths, boundaries, threads=2)


@each_batch
@pytest.mark.parametrize("width", [0, 1, 70])
def test_fusing_gathered_rows(batch, width):
    assert_same_bits(
        GatherAndFuseRows(), sample((5, width), np.dtype(np.uint8)), normal(5, 2), below(5, batch), threads=2
    )


X, ZERO, TWO, CODES = normal(3), np.float32(0), np.array(2), np.zeros((3, 4), np.uint8)


@pytest.mark.parametrize(
    ("message", "primitive", "operands"),
    [
        ("cannot take 2 rows from 2 of 3", GatherSpans(), (X, sizes(2), sizes(2))),
        ("cannot take 1 rows from -1 of 3", GatherSpans(), (X, sizes(-1), sizes(1))),
        (f"cannot take 2 rows from {2**63 - 1}", GatherSpans(), (X, sizes(2**63 - 1), sizes(2))),
        ("length -1", GatherSpans(), (X, sizes(0), sizes(-1))),
        ("number of starts", GatherSpans(), (X, sizes(0), sizes(1, 1))),
        ("a list of 3 does not fit in 2", PadSpans(), (X, sizes(0), sizes(3), TWO, ZERO)),
        ("index 2 at position 1", SpreadLists(), (sizes(3), sizes(0, 2, 1), X, TWO, ZERO)),
        ("index 3 at position 1", SpreadLists(has_spare=True), (sizes(3), sizes(0, 3, 1), X, TWO, ZERO)),
        ("the lengths sum to 4", SpreadLists(), (sizes(4), sizes(0, 0, 1), X, TWO, ZERO)),
        ("values: expected shape [2]", SpreadLists(), (sizes(2), sizes(0, 1), X, TWO, ZERO)),
        ("negative", SpreadLists(), (sizes(3), sizes(0, 0, 0), X, np.array(-1), ZERO)),
        ("the lengths sum to 2", MergeLists(), (sizes(2), sizes(1))),
        ("number of lengths", MergeLists(), (sizes(1), sizes(1), sizes(1, 0), sizes(1))),
        ("number of columns", SearchColumns(), (normal(1, 2), sizes(3), np.sort(X))),
        ("the lengths sum to 4", SearchColumns(), (normal(1, 1), sizes(4), np.sort(X))),
        ("do not ascend", SearchColumns(), (normal(1, 1), sizes(3), -np.sort(X))),
        ("index 3", GatherAndFuseRows(), (CODES, normal(3, 2), sizes(3))),
        ("scales and minimums", GatherAndFuseRows(), (CODES, normal(2, 2), sizes(2))),
    ],
)
def test_refusals(message, primitive, operands):
    assert_both_refuse(message, primitive, *operands)
