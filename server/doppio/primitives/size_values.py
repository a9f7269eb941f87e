"""Follows symbolic sizes through the small integer tensors that nets compute their shapes in."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from doppio.graph import dtypes, sizes
from doppio.graph.dtypes import Array
from doppio.graph.sizes import Size
from doppio.primitives.elementwise import Binary, Cast, Where
from doppio.primitives.graph import MAX_RANK, Type, Value
from doppio.primitives.primitive import Primitive

_FOLLOWED_TYPES = (dtypes.int64, dtypes.int32, dtypes.bool_)
_MAX_ELEMENTS = 2 * MAX_RANK

_BINARY: dict[str, Callable[[Size, Size], Size]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "maximum": sizes.maximum,
    "minimum": sizes.minimum,
    "equal": sizes.equal,
    "less_equal": sizes.at_most,
    "less": lambda a, b: sizes.at_most(a + 1, b),
}


def follow(primitive: Primitive, operands: Sequence[Value | None], types: Sequence[Type]) -> Array | None:
    """The result as an array of sizes, if the operands are all sizes and the primitive is simple enough."""
    if len(types) != 1 or not _is_short(types[0]):
        return None
    arrays = []
    for operand in operands:
        array = _as_sizes(operand) if operand is not None and _is_short(operand.type) else None
        if array is None:
            return None
        arrays.append(array)
    result = _apply(primitive, arrays, operands)
    return None if result is None else np.asarray(result, dtype=object)


def _is_short(type: Type) -> bool:
    if type.dtype not in _FOLLOWED_TYPES:
        return False
    shape = sizes.advertised(type.shape)
    return -1 not in shape and math.prod(shape) <= _MAX_ELEMENTS


def _as_sizes(value: Value) -> Array | None:
    if value.constant is None and value.followed_elements() is None:
        return None
    return np.array(value.elements(), dtype=object).reshape(value.known_shape())


def _apply(primitive: Primitive, arrays: list[Array], operands: Sequence[Value | None]) -> object:
    match primitive:
        case Binary(op) if op in _BINARY:
            return np.frompyfunc(_BINARY[op], 2, 1)(*arrays)
        case Binary("divide") if all(sizes.never_negative(size) for array in arrays for size in array.flat):
            divisors_known = all(isinstance(size, int) for size in arrays[1].flat)
            return np.frompyfunc(sizes.floordiv, 2, 1)(*arrays) if divisors_known else None
        case Where():
            return np.frompyfunc(sizes.choose, 3, 1)(*arrays)
        case Cast(dtype) if dtype is not dtypes.bool_:
            return arrays[0]
    moved = range(len(operands))[primitive.moved_operands]
    if not moved:
        return None
    for position, operand in enumerate(operands):
        if position not in moved:
            if operand is None or operand.constant is None:
                return None
            arrays[position] = operand.constant.array()
    return primitive.compute(*arrays)
