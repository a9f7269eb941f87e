"""Arrays to and from the protocol's tensors."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from doppio_loadtest.errors import LoadTestError
from doppio_loadtest.protocol import message

Array: TypeAlias = npt.NDArray[Any]
Arrays: TypeAlias = dict[str, Array]

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
_LENGTH = struct.Struct("<I")
MAX_MESSAGE_BYTES = 2**31 - 1


def dtype_for(datatype: str) -> np.dtype[Any]:
    if datatype not in _DTYPES:
        raise LoadTestError(f"the protocol has no datatype {datatype!r}")
    return _DTYPES[datatype]


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype == _DTYPES["BF16"]


def sendable(array: Array) -> Array:
    """With a dtype that the protocol has: strings become objects of bytes."""
    if array.dtype.kind in "SU":
        return (np.char.encode(array) if array.dtype.kind == "U" else array).astype(object)
    if (native := array.dtype.newbyteorder("=")) not in _DATATYPES:
        raise LoadTestError(f"the protocol has no datatype for {array.dtype}")
    return array.astype(native, copy=False)


def encode_request(model: str, version: str, arrays: Mapping[str, Array]) -> bytes:
    contents = [_raw(array) for array in arrays.values()]
    if sum(map(len, contents)) > MAX_MESSAGE_BYTES:
        raise LoadTestError("a request may hold 2 GiB at most")
    inputs = [{"name": name, "datatype": _DATATYPES[x.dtype], "shape": x.shape} for name, x in arrays.items()]
    request = message("ModelInferRequest")(
        model_name=model, model_version=version, inputs=inputs, raw_input_contents=contents
    )
    return bytes(request.SerializeToString())


def _raw(array: Array) -> bytes:
    if array.dtype.kind == "O":
        return b"".join(_LENGTH.pack(len(text)) + text for text in array.flat)
    return array.tobytes()


def decode_output(response: Any, position: int) -> Array:
    """Raises ValueError if its contents do not fit its shape and datatype."""
    tensor = response.outputs[position]
    if (dtype := _DTYPES.get(tensor.datatype)) is None:
        raise ValueError(f"unknown datatype {tensor.datatype!r}")
    if position >= len(response.raw_output_contents):
        elements = np.array([x for _, field in tensor.contents.ListFields() for x in field], object).astype(dtype)
    elif dtype.kind == "O":
        elements = np.array(list(_strings(response.raw_output_contents[position])), object)
    else:
        elements = np.frombuffer(response.raw_output_contents[position], dtype)
    return elements.reshape(tuple(tensor.shape))


def _strings(raw: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(raw):
        start = end + _LENGTH.size
        end = start + int.from_bytes(raw[end:start], "little")
        if end > len(raw):
            raise ValueError("a string runs past the end")
        yield raw[start:end]
