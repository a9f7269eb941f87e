"""Matrix products."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from doppio.formats.lowering import Operator
from doppio.formats.onnx.operators.dialect import lowers
from doppio.graph import dtypes, sizes
from doppio.primitives import ops
from doppio.primitives.graph import Value
from doppio.primitives.primitive import NUMBERS, broadcast_shape, expect

Term = tuple[Value, list[str]]  # an operand of Einsum, and the label of each axis


def matmul(a: Value, b: Value) -> Value:
    """NumPy's product, in which an operand may be a vector."""
    product = ops.matmul(ops.unsqueeze(a, 0) if a.rank == 1 else a, ops.unsqueeze(b, 1) if b.rank == 1 else b)
    return ops.squeeze(product, *[-2] * (a.rank == 1), *[-1] * (b.rank == 1))


@lowers("MatMul")
def _matmul(op: Operator) -> Value:
    return matmul(*op.inputs(NUMBERS))


def scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if x.dtype.kind == "float" or factor.is_integer():
        return x * factor
    return ops.cast(ops.cast(x, dtypes.float64) * factor, x.dtype)


@lowers("Gemm")
def gemm(op: Operator) -> Value:
    a = op.input(0, NUMBERS, usual_rank=2)
    b, beta, flip_a = op.input(1, [a.dtype], rank=2), op.number("beta", 1.0), op.flag("transA") and a.rank > 1
    product = ops.matmul(ops.with_rank(a, 2), b, transpose_a=flip_a, transpose_b=op.flag("transB"))
    product = scaled(ops.squeeze(product, 0) if a.rank == 1 else product, op.number("alpha", 1.0))
    if not op.has_input(2) or beta == 0:
        return product
    return ops.require_shape(product + scaled(op.input(2, [a.dtype]), beta), product.shape, "the product plus C")


def _labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the last, so that they line up as they broadcast."""
    expect(bool(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term)), f"'{term}' is not a term of an equation")
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    expect(hidden >= 0 if ellipsis else hidden == 0, f"the term '{term}' does not fit {rank} axes")
    return [*before, *map(str, reversed(range(hidden))), *after]


def _arranged(term: Term, *groups: Sequence[str]) -> Value:
    return ops.transpose(term[0], [term[1].index(label) for group in groups for label in group])


def _diagonal(x: Value, labels: list[str]) -> Term:
    for label, count in Counter(labels).items():
        if count > 1:
            axes = [axis for axis, each in enumerate(labels) if each == label]
            size = x.shape[axes[0]]
            for axis in axes:
                ops.require_size(x.shape[axis], size, f"size of axis '{label}'")
            others = [axis for axis in range(x.rank) if axis not in axes]
            stride = sizes.total(sizes.product([size] * power) for power in range(count))
            merged = ops.flatten(ops.transpose(x, others + axes), len(others))
            x = ops.gather(merged, ops.arange(size) * ops.scalar(stride), -1)
            labels = [*(labels[axis] for axis in others), label]
    return x, labels


def _summed(term: Term, kept: Sequence[str]) -> Term:
    x, labels = term
    dropped = [axis for axis, label in enumerate(labels) if label not in kept]
    return ops.reduce("sum", x, dropped), [label for label in labels if label in kept]


def _contracted(left: Term, right: Term, kept: Sequence[str]) -> Term:
    left, right = _summed(left, [*kept, *right[1]]), _summed(right, [*kept, *left[1]])
    batch = [label for label in left[1] if label in right[1] and label in kept]
    inner = [label for label in left[1] if label in right[1] and label not in kept]
    rows, columns = ([label for label in term[1] if label not in batch + inner] for term in (left, right))
    a, b, lead = _arranged(left, batch, rows, inner), _arranged(right, batch, columns, inner), len(batch)
    row_shape, column_shape = a.shape[lead:][: len(rows)], b.shape[lead:][: len(columns)]
    depth = broadcast_shape(a.shape[lead + len(rows) :], b.shape[lead + len(columns) :])
    a, b = (
        ops.reshape(
            ops.expand(x, (*x.shape[:lead], *own, *depth)), (*x.shape[:lead], sizes.product(own), sizes.product(depth))
        )
        for x, own in ((a, row_shape), (b, column_shape))
    )
    product = ops.matmul(a, b, transpose_b=True)
    return ops.reshape(product, (*product.shape[:lead], *row_shape, *column_shape)), batch + rows + columns


@lowers("Einsum")
def _einsum(op: Operator) -> Value:
    operands = op.inputs(NUMBERS)
    given, arrow, wanted = op.text("equation").replace(" ", "").partition("->")
    expect(given.count(",") + 1 == len(operands), f"the equation does not have {len(operands)} terms")
    labelled = [(x, _labels(term, x.rank)) for x, term in zip(operands, given.split(","), strict=True)]
    counts = Counter(label for _, labels in labelled for label in labels)
    if not arrow:
        wanted = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    hidden = sum(label.isdigit() for label in counts) if "..." in wanted else 0
    result = _labels(wanted, len(wanted.replace("...", "")) + hidden)
    expect(len(set(result)) == len(result) and set(result) <= counts.keys(), f"cannot make the result '{wanted}'")
    term, *others = (_diagonal(*each) for each in labelled)
    while others:
        term = _contracted(term, others.pop(0), [*result, *(label for _, labels in others for label in labels)])
    return _arranged(_summed(term, result), result)
