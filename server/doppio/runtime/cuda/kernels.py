"""The kernels of kernels/cuda: how one is instantiated, compiled, and given its arguments."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from doppio import _native
from doppio._errors import Error
from doppio.graph import dtypes
from doppio.graph.dtypes import DType
from doppio.primitives.graph import MAX_RANK
from doppio.runtime.cuda.memory import Tensor

C_TYPES = {
    dtypes.bool_: "bool",
    dtypes.int8: "signed char",
    dtypes.int16: "short",
    dtypes.int32: "int",
    dtypes.int64: "long long",
    dtypes.uint8: "unsigned char",
    dtypes.uint16: "unsigned short",
    dtypes.uint32: "unsigned",
    dtypes.uint64: "unsigned long long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "float",
    dtypes.float64: "double",
    dtypes.packed_float16: "Half",
}

# As on the CPU, only an explicit fma() fuses. NVRTC's defaults keep denormals, and exact division and roots.
_OPTIONS = ("--std=c++17", "--fmad=false")

# A tensor stands for its address, None for null, a sequence for a struct, and bytes for fields already packed.
Argument: TypeAlias = "int | float | bytes | Tensor | Sequence[Argument] | None"


class Kernel(NamedTuple):
    name: str  # of its file and its function
    definitions: str

    @staticmethod
    def of(name: str, code: str = "", **constants: DType | int | str) -> Kernel:
        """A dtype defines a type, and anything else a constant."""
        lines = [
            f"using {key} = {C_TYPES[value]};"
            if isinstance(value, DType)
            else f"constexpr auto {key} = {_text(value)};"
            for key, value in constants.items()
        ]
        return Kernel(name, "\n".join([*lines, code]))

    @property
    def source(self) -> str:
        return f'#include "functions.cuh"\n{self.definitions}\n#include "{self.name}.cu"\n'


def _text(value: int | str) -> str:
    return value if isinstance(value, str) else str(int(value))


@functools.cache
def source_files() -> Mapping[str, bytes]:
    folder = Path(_native.__file__).parent / "_cuda_kernels"
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def compile_kernel(nvrtc: Any, kernel: Kernel, architecture: int) -> bytes:
    """Machine code for an architecture such as 90. Needs no GPU."""
    files = source_files()
    program = nvrtc.createProgram(kernel.source, "instance.cu", list(files.values()), list(map(str.encode, files)))
    try:
        nvrtc.compileProgram(program, [*_OPTIONS, f"--gpu-architecture=sm_{architecture}"])
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError:
        raise Error(f"NVRTC cannot compile kernel {kernel.name}: {nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


def packed(argument: Argument) -> bytes:
    """Eight bytes for each field: a float as a double, and the rest as integers."""
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, Sequence):
        return b"".join(map(packed, argument))
    if isinstance(argument, float):
        return struct.pack("d", argument)
    return struct.pack("q", argument.address if isinstance(argument, Tensor) else argument or 0)


def per_axis(numbers: Iterable[int]) -> bytes:
    """An `Index[kMaxRank]`."""
    return b"".join(map(packed, numbers)).ljust(8 * MAX_RANK, b"\0")


def strides_of(shape: Sequence[int]) -> list[int]:
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return strides


def layout(shape: Sequence[int], strides: Sequence[int]) -> Argument:
    """A `Layout`, in as few axes as will do: each but one costs a thread a division."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size > 1 and axes and axes[-1][1] == size * stride:
            axes[-1] = axes[-1][0] * size, stride
        elif size > 1:
            axes.append((size, stride))
    sizes, steps = zip(*axes or [(1, 0)], strict=True)
    return len(sizes), per_axis(sizes), per_axis(steps)


def broadcast_layout(shape: Sequence[int], target: Sequence[int]) -> Argument:
    strides = [0 if size == 1 else stride for size, stride in zip(shape, strides_of(shape), strict=True)]
    return layout(target, [0] * (len(target) - len(shape)) + strides)
