"""Matrix products on cuBLAS."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from doppio._errors import LimitExceeded
from doppio.graph import dtypes
from doppio.graph.dtypes import DType
from doppio.runtime.cuda.device import CudaError, Gpu
from doppio.runtime.cuda.memory import OutOfMemory
from doppio.runtime.options import Precision

WORKSPACE_BYTES = 32 << 20  # what cuBLAS recommends for Hopper, the most of any architecture

# Members of cublasStatus_t, cublasGemmAlgo_t, cudaDataType_t and cublasComputeType_t.
ALLOCATION_FAILED = 3
DEFAULT_ALGORITHM = -1
DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1}
FLOAT32_COMPUTE_TYPES: dict[Precision, int] = {"fp32": 68, "fp16": 74, "tf32": 77}
FLOAT64_COMPUTE_TYPE = 70

_MAX_SIZE = 2**31 - 1
_ALPHA_AND_BETA: dict[DType, ctypes.Array[Any]] = {
    dtypes.float32: (ctypes.c_float * 2)(1, 0),
    dtypes.float64: (ctypes.c_double * 2)(1, 0),
}


class Matrices(NamedTuple):
    """Row-major, as they are stored. Strides count elements."""

    address: int
    row_stride: int
    batch_stride: int = 0
    transposed: bool = False


class Blas:
    """A handle for one stream. With a workspace of its own, cuBLAS allocates nothing while the stream is captured."""

    def __init__(self, gpu: Gpu, precision: Precision) -> None:
        self._gpu, self._precision = gpu, precision
        self._handle = ctypes.c_void_p()
        with gpu.exclusive:
            self._call("cublasCreate_v2", ctypes.addressof(self._handle))

    def attach(self, stream: int, workspace: int) -> None:
        self._call("cublasSetStream_v2", self._handle.value, stream)  # first, since it resets the workspace
        self._call("cublasSetWorkspace_v2", self._handle.value, workspace, WORKSPACE_BYTES)

    def close(self) -> None:
        with self._gpu.exclusive:
            self._gpu.cublas.cublasDestroy_v2(self._handle.value)

    def multiply(
        self, dtype: DType, y: Matrices, a: Matrices, b: Matrices, sizes: tuple[int, int, int], batch: int = 1
    ) -> None:
        """y = a b, for `sizes` of rows, columns and depth, none of them 0."""
        if (largest := max(*sizes, batch, y.row_stride, a.row_stride, b.row_stride)) > _MAX_SIZE:
            raise LimitExceeded(f"a matrix product on the GPU may have sizes up to {_MAX_SIZE}, got {largest}")

        def operand(matrices: Matrices) -> list[int]:
            return [matrices.address, DATA_TYPES[dtype], matrices.row_stride] + [matrices.batch_stride] * (batch > 1)

        rows, columns, depth = sizes
        alpha = ctypes.addressof(_ALPHA_AND_BETA[dtype])
        # cuBLAS is column-major, so it sees every matrix transposed, and computes y' = b' a'.
        self._call(
            "cublasGemmStridedBatchedEx" if batch > 1 else "cublasGemmEx",
            self._handle.value,
            *(int(b.transposed), int(a.transposed), columns, rows, depth),
            *(alpha, *operand(b), *operand(a)),
            *(alpha + dtype.numpy.itemsize, *operand(y)),
            *[batch] * (batch > 1),
            FLOAT64_COMPUTE_TYPE if dtype is dtypes.float64 else FLOAT32_COMPUTE_TYPES[self._precision],
            DEFAULT_ALGORITHM,
        )

    def _call(self, function: str, *arguments: int | None) -> None:
        status = getattr(self._gpu.cublas, function)(*arguments)
        if status == ALLOCATION_FAILED:
            raise OutOfMemory(f"{self._gpu.device} is out of memory")
        if status:
            raise CudaError(f"{self._gpu.device}: {function} failed with status {status}")
