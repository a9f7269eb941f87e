"""cuBLAS's C interface over a Machine: column-major, with the argument checks that its manual states."""

import ctypes
from dataclasses import dataclass

import numpy as np

from doppio.runtime.cuda.libraries import CUBLAS_PROTOTYPES

_EXECUTION_FAILED = 13
_FLOAT32, _FLOAT64 = 0, 1
# By data type and compute type: the elements, and how many bits of their mantissas the product sees.
_ARITHMETIC = {
    (_FLOAT32, 68): (np.float32, 23),
    (_FLOAT32, 74): (np.float32, 10),
    (_FLOAT32, 77): (np.float32, 10),
    (_FLOAT64, 70): (np.float64, 52),
}


@dataclass
class _Handle:
    stream: int = 0
    workspace: tuple[int, int] | None = None


class Cublas:
    """Its functions are C function pointers, so arguments are converted by the product's own prototypes."""

    def __init__(self, machine):
        self._machine = machine
        for name, parameters in CUBLAS_PROTOTYPES.items():
            setattr(self, name, ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(self._with_status(name)))

    def _with_status(self, name):
        def call(*arguments):
            try:
                self._machine.enter(name)
                getattr(self, f"_{name}")(*arguments)
            except Exception as error:  # which ctypes would only print
                if not self._machine.fatal_status:
                    self._machine.violations.append(f"{name}: {error!r}")
                return _EXECUTION_FAILED
            return 0

        return call

    def _cublasCreate_v2(self, handle):
        ctypes.c_void_p.from_address(handle).value = self._machine.register(_Handle())

    def _cublasDestroy_v2(self, handle):
        del self._machine.handles[handle]

    def _cublasSetStream_v2(self, handle, stream):
        self._machine.require(self._machine.stream(stream).captured is None, "CuPy refuses this during a capture")
        self._machine.handles[handle] = _Handle(stream)

    def _cublasSetWorkspace_v2(self, handle, workspace, size):
        self._machine.handles[handle].workspace = workspace, size

    def _cublasGemmEx(self, handle, transa, transb, m, n, k, alpha, *rest):
        a, b, beta, c, (compute, algorithm) = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10:]
        self._cublasGemmStridedBatchedEx(
            handle, transa, transb, m, n, k, alpha, *a, 0, *b, 0, beta, *c, 0, 1, compute, algorithm
        )

    def _cublasGemmStridedBatchedEx(self, handle, transa, transb, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        machine, state = self._machine, self._machine.handles[handle]
        machine.require(state.workspace, "without a workspace, cuBLAS would allocate one")
        machine.require(a[1] == b[1] == c[1] and algorithm == -1 and min(m, n, k, batch) > 0, "unsupported arguments")
        dtype, mantissa_bits = _ARITHMETIC[a[1], compute]
        scalars = [np.ctypeslib.as_ctypes_type(dtype).from_address(address).value for address in (alpha, beta)]
        machine.require(scalars == [1, 0], "unsupported alpha or beta")

        def matrices(operand, rows, columns, transposed=False):
            address, _, leading, stride = operand
            rows, columns = (columns, rows) if transposed else (rows, columns)
            machine.require(leading >= rows, "a leading dimension is too small")
            size = np.dtype(dtype).itemsize
            extent = size * ((batch - 1) * stride + (columns - 1) * leading + rows)
            machine.require_on_device(address, extent)
            memory = memoryview((ctypes.c_char * extent).from_address(address))
            stored = np.ndarray((batch, rows, columns), dtype, memory, 0, (stride * size, size, leading * size))
            return stored.mT if transposed else stored

        def rounded(x):
            if mantissa_bits == np.finfo(dtype).nmant:
                return x
            mantissa, exponent = np.frexp(x)
            return np.ldexp(np.round(np.ldexp(mantissa, mantissa_bits + 1)), exponent - mantissa_bits - 1)

        def multiply():
            machine.require_on_device(*state.workspace)
            with np.errstate(all="ignore"):
                matrices(c, m, n)[...] = rounded(matrices(a, m, k, transa)) @ rounded(matrices(b, k, n, transb))

        machine.queue(state.stream, multiply)
