"""Lookups, lists, embedding tables and the features of ranking models."""

import numpy as np

from tests.oracle.random_operators.dice import FLOAT, INDEX, draws


@draws("Gather BatchGather")
def _gather(d):
    shape = d.shape(2, empty=False)
    axis = d.int(0, len(shape) - 1) if d.type == "Gather" else 1
    matches = d.flag() if axis else None
    indices = d.indices((shape[:axis] if matches else []) + d.shape(int(bool(matches)), 2), shape[axis])
    if d.type == "BatchGather":
        return d.op(d.tensor(shape), indices, match_outer=matches)
    indices = np.asarray(indices - d.chance(0.3))
    return d.op(d.tensor(shape), indices, axis=axis, match_outer=matches, wrap_indices=d.flag())


@draws("OneHot")
def _one_hot(d):
    width = d.int(1, 6)
    return d.op(d.ints(d.int(1, 5), 0, width - 1, np.int64), np.array(width))


@draws("Bucketize")
def _bucketize(d):
    return d.op(d.ints(d.shape(), -4, 4, FLOAT), boundaries=np.sort(d.ints(d.int(1, 5), -3, 3, FLOAT)))


@draws("BooleanMask")
def _boolean_mask(d):
    shape = d.shape()
    return d.op(d.tensor(shape), d.bools(d.nearly(shape[0])), outputs=d.int(1, 2))


@draws("ScatterAssign")
def _scatter_assign(d):
    x, count = d.tensor(d.shape(empty=False)), d.int(1, 4)
    return d.op(x, d.ints(count, 0, len(x) - 1), d.tensor([count, *x.shape[1:]], x.dtype), in_place=1)


def _lists(d):
    """Lengths, and about as many items as they count."""
    lengths = d.lengths()
    return lengths, d.nearly(int(lengths.sum()))


def _weights(d, count):
    return d.floats([6 if "Positional" in d.type else count]) if "Weighted" in d.type else None


def _fused_table(d, rows):
    bits = 8 if "8Bit" in d.type else 4
    trailer = d.floats([rows, 2], FLOAT if bits == 8 else np.float16) / 50
    return np.concatenate([d.ints([rows, d.int(1, 20)], 0, 255, np.uint8), trailer.view(np.uint8)], axis=1)


_POOLINGS = ("Sum", "Mean", "WeightedSum")


@draws(
    " ".join(
        f"SparseLengths{each}{rows}" for each in _POOLINGS for rows in ("", "Fused8BitRowwise", "Fused4BitRowwise")
    )
)
@draws("SparseLengthsPositionalWeightedSum")
def _sparse_lengths(d):
    (lengths, count), rows = _lists(d), d.int(1, 9)
    dtype = d.pick(FLOAT, np.float16)
    table = _fused_table(d, rows) if "Fused" in d.type else d.floats([rows, *d.sizes(d.int(0, 2))], dtype)
    return d.op(table, _weights(d, count), d.indices(count, rows), lengths)


@draws(" ".join(f"SparseLengths{each}8BitsRowwise" for each in (*_POOLINGS, "WeightedMean")))
def _sparse_lengths_of_codes(d):
    (lengths, count), rows = _lists(d), d.int(1, 9)
    codes, ranges = d.ints([rows, *d.sizes(d.int(1, 2))], 0, 255, np.uint8), d.floats([d.nearly(rows), 2]) / 50
    return d.op(codes, _weights(d, count), d.indices(count, rows), lengths, ranges)


@draws("Rowwise8BitQuantizedToFloat")
def _decode(d):
    shape = d.shape(2)
    return d.op(d.ints(shape, 0, 255, np.uint8), d.floats([shape[0], 2]) / 50)


@draws("FloatToFused8BitRowwiseQuantized FloatToFused4BitRowwiseQuantized FloatToRowwiseQuantized8Bits")
@draws("HalfFloatToFused8BitRowwiseQuantized HalfToFused4BitRowwiseQuantized")
def _quantize(d):
    x = d.floats([*d.shape(1, 2), 2 * d.int(1, 12)], np.float16 if "Half" in d.type else FLOAT)
    return d.op(np.ones_like(x) if d.chance(0.1) else x, outputs=1 + ("Fused" not in d.type))


@draws("Fused8BitRowwiseQuantizedToFloat Fused4BitRowwiseQuantizedToFloat GatherFused8BitRowwise")
@draws("Fused8BitRowwiseQuantizedToHalfFloat Fused4BitRowwiseQuantizedToHalf")
def _dequantize(d):
    return d.op(_fused_table(d, 4), d.indices(d.batch(), 4) if "Gather" in d.type else None)


@draws("LengthsSum LengthsMean LengthsMax LengthsWeightedSum")
def _lengths(d):
    lengths, count = _lists(d)
    return d.op(d.floats([count, *d.sizes(d.int(0, 2))]), _weights(d, count), lengths)


@draws("LengthsRangeFill LengthsToSegmentIds LengthsToRanges LengthsToOffsets LengthsToWeights")
def _of_lengths(d):
    arguments = {
        "LengthsToOffsets": {"include_last_offset": d.flag()},
        "LengthsToWeights": {"power": d.maybe(d.number())},
    }
    return d.op(d.lengths(), **arguments.get(d.type, {}))


@draws("LengthsTile")
def _lengths_tile(d):
    shape = d.shape()
    return d.op(d.tensor(shape), d.lengths(d.nearly(shape[0])))


@draws("LengthsGather")
def _lengths_gather(d):
    lengths, count = _lists(d)
    return d.op(d.tensor([count, *d.sizes(d.int(0, 2))]), lengths, d.indices(d.batch(), len(lengths)))


@draws("BooleanMaskLengths")
def _boolean_mask_lengths(d):
    lengths, count = _lists(d)
    return d.op(lengths, d.bools(count))


@draws("LengthsPad")
def _lengths_pad(d):
    lengths, count = _lists(d)
    x = d.tensor([count, *d.sizes(d.int(0, 2))])
    return d.op(x, lengths, target_length=d.int(3, 6), padding_value=d.maybe(d.number()))


@draws("PackSegments")
def _pack_segments(d):
    lengths = np.append(d.lengths(), 1).astype(d.pick(*INDEX))
    x, has_mask = d.tensor([d.nearly(int(lengths.sum())), *d.sizes(d.int(0, 2))]), d.flag()
    arguments = {"max_length": d.maybe(d.int(1, 6)), "pad_minf": d.flag(), "return_presence_mask": has_mask}
    return d.op(lengths, x, outputs=1 + bool(has_mask), **arguments)


@draws("UnpackSegments")
def _unpack_segments(d):
    lengths, limit = d.lengths(), d.maybe(d.int(1, 5))
    return d.op(lengths, d.tensor([d.nearly(len(lengths)), limit or 4, *d.sizes(d.int(0, 2))]), max_length=limit)


@draws("ReversePackedSegs")
def _reverse_packed_segments(d):
    lengths = d.lengths()
    return d.op(d.tensor([d.int(3, 6), len(lengths), d.int(1, 4)]), lengths)


@draws(" ".join(f"{a}{b}Segment{c}" for a in ("", "Sparse") for b in ("Sorted", "Unsorted") for c in _POOLINGS))
@draws("SortedSegmentRangeSum SortedSegmentRangeMean SortedSegmentRangeMax")
def _segments(d):
    count, is_sparse = 2 * d.batch(), "Sparse" in d.type
    if "Sorted" in d.type:
        ids, stated = np.cumsum([d.nearly(d.int(0, min(row, 1))) for row in range(count)]).astype(np.int32), None
    else:
        ids, stated = d.ints(count, 0, 4, np.int32), d.maybe(d.int(4, 7))
    x = d.floats([6 if is_sparse else count, *d.sizes(d.int(0, 2))])
    return d.op(x, _weights(d, count), d.indices(count, 6) if is_sparse else None, ids, num_segments=stated)


@draws("SegmentIdsToLengths")
def _segment_ids_to_lengths(d):
    ids = d.ints(d.batch(), 0, 5)
    return d.op(ids if d.chance(0.1) else np.sort(ids), d.maybe(d.floats([d.int(5, 8), 2])))


@draws("SparseToDense")
def _sparse_to_dense(d):
    values, style = d.tensor(d.shape(), FLOAT, np.int32, np.int64), d.int(0, 2)
    model = d.floats([6, 2]) if style == 1 else None
    return d.op(d.indices(len(values), 6), values, model, output_first_dim=6 if style == 2 else None)


@draws("SparseToDenseMask")
def _sparse_to_dense_mask(d):
    lengths, block, has_mask = d.maybe(d.lengths()), d.sizes(d.int(0, 2)), d.flag()
    count = d.batch() if lengths is None else int(lengths.sum())
    known = np.array([0, 1, 2, 5, 9, 131_072, 2**30, -1, 2**31 - 1])
    ids, values = d.rng.choice(known, count).astype(d.pick(*INDEX)), d.tensor([d.nearly(count), *block])
    arguments = {"mask": d.rng.permutation(known[:-2])[: d.int(1, 6)], "max_skipped_indices": d.maybe(d.int(1, 4))}
    inputs = ids, values, d.tensor(block, values.dtype), lengths
    return d.op(*inputs, outputs=1 + bool(has_mask), return_presence_mask=has_mask, **arguments)


@draws("BatchSparseToDense BatchDenseToSparse")
def _batch_sparse(d):
    (lengths, count), width = _lists(d), d.int(1, 7)
    columns, dense = d.indices(count, width), d.floats([len(lengths), width])
    lengths = lengths.astype(d.pick(*INDEX))
    if d.type == "BatchDenseToSparse":
        return d.op(lengths, columns, dense)
    model = d.maybe(dense)
    stated = width if model is None else d.maybe(d.nearly(width))
    return d.op(lengths, columns, d.floats([count]), model, dense_last_dim=stated, default_value=d.maybe(d.number()))


@draws("GatherRanges")
def _gather_ranges(d):
    ranges = d.ints([d.batch(), d.int(1, 3), d.nearly(2)], 0, 4)
    return d.op(d.tensor([d.int(7, 12)]), ranges, outputs=2)


@draws("GatherRangesToDense")
def _gather_ranges_to_dense(d):
    widths, batch = d.sizes(d.int(1, 3), 1, 4), d.batch()
    lengths = [[d.pick(width, width, width, 0, width + 1) for width in widths] for _ in range(batch)]
    ranges = np.stack([d.ints([batch, len(widths)], 0, 6), np.reshape(lengths, (batch, len(widths)))], axis=2)
    limits = {name: d.maybe(d.pick(0.25, 0.5, 1.0)) for name in ("max_mismatched_ratio", "max_empty_ratio")}
    inputs = d.tensor([12]), ranges.astype(d.pick(*INDEX)), d.maybe(d.rng.permutation(12) - 5)
    return d.op(*inputs, outputs=len(widths), lengths=widths, min_observation=d.maybe(d.int(1, 4)), **limits)


@draws("IndexHash")
def _index_hash(d):
    ids, modulo = d.ints(d.shape(), *d.pick((0, 300), (-(2**62), 2**62))), d.pick(1, 97, 2**31 - 1, 2**40 + 1)
    return d.op(ids, seed=d.maybe(d.pick(1, -7, 2**50)), modulo=modulo, in_place=0.3)


@draws("DenseVectorToIdList")
def _dense_vector_to_id_list(d):
    return d.op(d.ints(d.shape(2, 2), -1, 1, FLOAT), outputs=2)


@draws("MergeIdLists")
def _merge_id_lists(d):
    batch, dtype = d.batch(), d.pick(*INDEX)
    sources = [d.lengths(d.nearly(batch)) for _ in range(d.int(1, 3))]
    return d.op(*(each for own in sources for each in (own, d.ints(own.sum(), -3, 6, dtype))), outputs=2)


def _boundaries(d, lengths):
    return np.concatenate([np.sort(d.ints(length, -3, 3, FLOAT)) for length in lengths])


def _features(d, columns):
    """Often equal to a boundary."""
    return d.ints([d.batch(), columns], -8, 8, FLOAT) / 2


@draws("BatchOneHot")
def _batch_one_hot(d):
    lengths, dtype = d.lengths(d.int(1, 4)), d.pick(*INDEX)
    x = d.ints([d.batch(), d.nearly(len(lengths))], 0, 3, dtype)
    return d.op(x, lengths, d.ints(d.nearly(lengths.sum()), 0, 3, dtype))


@draws("BatchBucketOneHot BatchBucketize")
def _buckets(d):
    lengths = d.lengths(d.int(1, 4), least=int(d.chance(0.9)))
    x = _features(d, d.nearly(len(lengths)))
    x[x == 4] = np.nan
    if d.type == "BatchBucketize":
        return d.op(x, d.ints(len(lengths), 0, len(lengths) - 1, np.int32), _boundaries(d, lengths), lengths)
    return d.op(x, lengths, _boundaries(d, lengths))


@draws("BatchBoxCox")
def _batch_box_cox(d):
    shape, dtype = d.shape(2, 3, empty=False), d.pick(FLOAT, FLOAT, np.float64)
    powers = d.ints(shape[1:], -2, 4, dtype) / 2
    return d.op(d.floats(shape, dtype), powers, d.floats([d.nearly(powers.size)], dtype), in_place=0.3)


@draws("PiecewiseLinearTransform")
def _piecewise_linear_transform(d):
    binary, pieces = d.flag(), d.int(1, 4)
    columns = 1 if binary else d.int(1, 3)
    x = _features(d, d.nearly(d.int(1, 2) if binary else columns))
    x = x[:, 0].copy() if binary and d.chance(0.3) else x
    tables = {"bounds": _boundaries(d, [pieces + 1] * columns)}
    tables |= {name: d.floats([d.nearly(pieces * columns)]) for name in ("slopes", "intercepts")}
    return d.op(x, binary=binary, **tables) if d.chance() else d.op(x, *tables.values(), binary=binary)
