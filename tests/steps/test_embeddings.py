import itertools
import threading

import numpy as np
import pytest

import doppio
from doppio.primitives import ops
from doppio.primitives.embeddings import DequantizeRows, EmbeddingBag, QuantizeRows
from tests.native import assert_matches_reference, compile_graph, run_native, run_reference, trace
from tests.samples import NUMBERS, assert_both_refuse, assert_same_bits, generator, sample, tolerance

POOLINGS = ["sum", "mean", "max"]
LENGTHS = np.int32([3, 0, 1, 40, 0, 2])
# Around one vector, and around each tile of 2, 4 and 8 vectors, of 4, 8 and 16 lanes.
WIDTHS = [2, 4, 6, 8, 10, 14, 16, 18, 30, 32, 34, 62, 64, 66, 126, 128, 130, 254, 300]
each_storage = pytest.mark.parametrize("storage", ["float32", "float16", 8, 4])


def table_of(storage, rows, width):
    """The table, and its `bits`."""
    if isinstance(storage, str):
        return sample((rows, width), storage), None
    return run_reference(QuantizeRows(storage), sample((rows, width)))[0], storage


def indices_for(lengths, rows, dtype=np.int64):
    return generator(rows).integers(rows, size=lengths.sum()).astype(dtype)


@each_storage
def test_widths_around_tile_edges(isa, storage):
    for width in WIDTHS + ([] if storage == 4 else [1, 7, 17, 65]):
        table, bits = table_of(storage, 20, width)
        assert_matches_reference(EmbeddingBag("sum", bits), table, indices_for(LENGTHS, 20), LENGTHS, None)


@each_storage
def test_poolings_with_and_without_indices_and_weights(isa, storage):
    count = LENGTHS.sum()
    table, bits = table_of(storage, count, 38)
    choices = [None, indices_for(LENGTHS, count, np.int32)], [None, sample(count)]
    for pooling, indices, weights in itertools.product(POOLINGS, *choices):
        assert_matches_reference(EmbeddingBag(pooling, bits), table, indices, LENGTHS.astype(np.int64), weights)


@pytest.mark.parametrize("dtype", [dtype for dtype in NUMBERS if dtype.name not in ("float32", "float16")], ids=str)
def test_tables_of_other_types(dtype):
    table, indices = sample((9, 5), dtype), indices_for(LENGTHS, 9)
    for pooling, weights in itertools.product(POOLINGS, [None, sample(len(indices), dtype)]):
        assert_matches_reference(EmbeddingBag(pooling), table, indices, LENGTHS, weights, **tolerance(dtype))


@pytest.mark.parametrize("pooling", POOLINGS)
def test_special_values_reach_only_their_bags(isa, pooling):
    table = sample((4, 19))
    table[1, ::2], table[2, ::3], table[3, 1::3] = np.nan, np.inf, -np.inf
    indices, lengths = np.int64([0, 1, 1, 0, 0, 2, 3, 3, 0]), np.int32([2, 2, 1, 2, 1, 1])
    assert_matches_reference(EmbeddingBag(pooling), table, indices, lengths, None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_nothing_to_pool(pooling, dtype):
    for shape, lengths in [((3, 4), []), ((3, 4), [0, 0]), ((0, 4), [0]), ((3, 0), [2])]:
        indices = np.zeros(sum(lengths), np.int64)
        assert_same_bits(EmbeddingBag(pooling), sample(shape, dtype), indices, np.int32(lengths), None)


@pytest.mark.parametrize(
    ("indices", "lengths", "weights", "message"),
    [
        ([0, 3], [2], None, "index 3 at position 1 is out of range [0, 3)"),
        ([-1], [1], None, "index -1 at position 0 is out of range [0, 3)"),
        ([0, 1], [3, -1], None, "length -1 at position 1 is negative"),
        ([0, 1], [1, 2], None, "the lengths sum to 3, but there are 2 indices"),
        ([0, 1], [1], None, "the lengths sum to 1, but there are 2 indices"),
        (None, [4], None, "the lengths sum to 4, but there are 3 rows"),
        ([0, 1], [2], sample(3), "number of weights: expected 2, got 3"),
        (None, [3], sample(2), "number of weights: expected 3, got 2"),
    ],
)
def test_bad_bags_are_refused(indices, lengths, weights, message):
    assert_both_refuse(
        message, EmbeddingBag(), sample((3, 4)), indices and np.int64(indices), np.int32(lengths), weights
    )


def test_an_index_that_changes_during_a_run_is_used_or_refused():
    table, indices, lengths = np.ones((4, 16), np.float32), np.zeros(20_000, np.int64), np.int32([20_000])
    run = compile_graph(trace(lambda *values: ops.emit(EmbeddingBag(), *values, None), table, indices, lengths))
    done = threading.Event()

    def meddle():
        while not done.is_set():
            indices[-1] = 2**40
            np.sort(table.repeat(100))  # lets go of the interpreter, as the next one does
            indices[-1] = 3
            np.sort(table.repeat(100))

    def outcome():
        try:
            return run(table, indices, lengths)[0].max()
        except doppio.Error as error:
            return str(error).split(": ")[-1]

    meddler = threading.Thread(target=meddle)
    meddler.start()
    try:
        outcomes = {outcome() for _ in range(200)}
    finally:
        done.set()
        meddler.join()
    assert outcomes <= {20_000, f"index {2**40} at position 19999 is out of range [0, 4)"}


@pytest.mark.parametrize("bits", [8, 4])
def test_quantising_gives_the_same_bytes_and_back(isa, bits):
    for width in WIDTHS[:11]:
        x = sample((5, width)) * np.float32([[1], [1e-9], [1e3], [0], [1e-3]]) + np.float32([[0], [0], [9], [3], [700]])
        assert_same_bits(QuantizeRows(bits), x)
        assert_matches_reference(DequantizeRows(bits), run_reference(QuantizeRows(bits), x)[0], atol=1e-3, rtol=1e-6)
    assert_same_bits(QuantizeRows(bits), sample((0, 2)))
    assert_same_bits(DequantizeRows(bits), np.zeros((2, bits), np.uint8))


@pytest.mark.parametrize("bits", [8, 4])
def test_a_row_that_is_not_finite_does_not_come_back_finite(isa, bits):
    x = sample((4, 10))
    x[:3, 5] = np.nan, np.inf, -np.inf
    (back,) = run_native(DequantizeRows(bits), *run_native(QuantizeRows(bits), x))
    assert np.isfinite(back).sum(axis=1).tolist() == [0, 0, 0, 10]


def test_rows_of_impossible_sizes_are_refused():
    assert_both_refuse("4-bit rows need an even number of columns, got 3", QuantizeRows(4), sample((2, 3)))
    assert_both_refuse("cannot quantise rows with no columns", QuantizeRows(8), sample((2, 0)))
    short = np.zeros((2, 7), np.uint8)
    assert_both_refuse("8-bit row cannot have 7 bytes", DequantizeRows(8), short)
    assert_both_refuse("8-bit row cannot have 7 bytes", EmbeddingBag(bits=8), short, None, np.int32([2]), None)


@each_storage
def test_threads_share_the_bags_and_rows(storage):
    lengths = generator().integers(20, size=301)
    table, bits = table_of(storage, 3001, 64)
    operands = table, indices_for(lengths, 3001), lengths, sample(lengths.sum())
    assert_matches_reference(EmbeddingBag("mean", bits), *operands, threads=3)
    if bits:
        assert_same_bits(QuantizeRows(bits), sample((3001, 64)), threads=3)
        assert_matches_reference(DequantizeRows(bits), table, threads=3)
