"""CuPy's runtime and driver bindings over a Machine. test_toolkit.py holds the public names here to the real ones."""

import ctypes
import struct
from typing import NamedTuple

from tests.stand_in import compiler
from tests.stand_in.machine import CAPTURE_INVALIDATED, CUDADriverError, CUDARuntimeError, Stream

# A parameter in this range is taken for an address: no size is as large, and no double that a test uses as small.
_ADDRESSES = range(1 << 40, 1 << 48)
_MAX_PARAMETER_BYTES = 4096
_MAX_BLOCKS_RUN = 3  # a kernel may not count on its grid, and must loop


class Runtime:
    CUDARuntimeError = CUDARuntimeError
    hostAllocPortable = 1
    memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3
    streamNonBlocking = 1
    streamCaptureModeRelaxed = 2

    def __init__(self, machine):
        self._machine = machine

    def getDeviceCount(self):
        return 2

    def setDevice(self, device):
        self._machine.thread.device = device

    def getDeviceProperties(self, device):
        return {"major": 9, "minor": 0}

    def memGetInfo(self):
        return self._machine.capacity_bytes - self._machine.used_bytes, self._machine.capacity_bytes

    def malloc(self, size):
        self._machine.enter("malloc")
        return self._machine.allocate(size, self._machine.device)

    def hostAlloc(self, size, flags):
        self._machine.enter("hostAlloc")
        return self._machine.allocate(size, "pinned")

    def free(self, ptr):
        self._machine.enter("free")
        self._machine.free(ptr, pinned=False)

    def freeHost(self, ptr):
        self._machine.enter("freeHost")
        self._machine.free(ptr, pinned=True)

    def streamCreateWithFlags(self, flags):
        self._machine.enter("streamCreateWithFlags")
        self._machine.require(flags == self.streamNonBlocking, "a stream would wait for the default one")
        return self._machine.register(Stream(self._machine.device))

    def streamDestroy(self, stream):
        del self._machine.handles[stream]

    def streamSynchronize(self, stream):
        self._machine.enter("streamSynchronize")
        self._machine.finish(self._machine.stream(stream))

    def memcpyAsync(self, dst, src, size, kind, stream):
        machine = self._machine
        machine.enter("memcpyAsync")
        host = {self.memcpyHostToDevice: src, self.memcpyDeviceToHost: dst}.get(kind)
        place = host and machine.place_of(host, size)
        if host and place != "pinned":
            machine.calls["pageable copy"] += 1
            machine.require(place is None, "the host's side of a copy is on a device")
            machine.require(machine.stream(stream).captured is None, "capturing a copy of pageable memory")

        def copy():
            machine.require(not host or machine.place_of(host, size) == place, "pinned memory was freed too soon")
            for address in {dst, src} - {host}:
                machine.require_on_device(address, size)
            ctypes.memmove(dst, src, size)

        machine.queue(stream, copy)

    def memsetAsync(self, ptr, value, size, stream):
        self._machine.enter("memsetAsync")
        self._machine.queue(
            stream, lambda: self._machine.require_on_device(ptr, size) or ctypes.memset(ptr, value, size)
        )

    def streamBeginCapture(self, stream, mode):
        self._machine.enter("streamBeginCapture")
        found = self._machine.stream(stream)
        self._machine.require(found.captured is None, "the stream is being captured already")
        found.captured, found.may_allocate = [], mode == self.streamCaptureModeRelaxed
        self._machine.thread.capturing = True

    def streamEndCapture(self, stream):
        found = self._machine.stream(stream)
        work, found.captured, found.may_allocate = found.captured, None, True
        self._machine.thread.capturing = False
        self._machine.enter("streamEndCapture")
        if self._machine.refuses_capture:
            raise CUDARuntimeError(CAPTURE_INVALIDATED)
        return self._machine.register(work)

    def graphInstantiate(self, graph):
        self._machine.enter("graphInstantiate")
        return self._machine.register(tuple(self._machine.handles[graph]))

    def graphLaunch(self, graphExec, stream):
        self._machine.enter("graphLaunch")
        for work in self._machine.handles[graphExec]:
            self._machine.queue(stream, work)

    def graphDestroy(self, graph):
        self._machine.require(isinstance(self._machine.handles.pop(graph), list), "not a graph")

    def graphExecDestroy(self, graphExec):
        self._machine.enter("graphExecDestroy")
        self._machine.require(isinstance(self._machine.handles.pop(graphExec), tuple), "not an instantiated graph")


class _Function(NamedTuple):
    library: ctypes.CDLL
    device: int


class Driver:
    CUDADriverError = CUDADriverError

    def __init__(self, machine):
        self._machine = machine

    def ctxGetCurrent(self):
        return getattr(self._machine.thread, "device", -1) + 1

    def ctxSetCurrent(self, ctx):
        self._machine.thread.device = ctx - 1

    def moduleLoadData(self, image):
        self._machine.enter("moduleLoadData", CUDADriverError)
        return compiler.load(image)

    def moduleGetFunction(self, module, funcname):
        self._machine.require(hasattr(module, funcname), "the module has no such function")
        return self._machine.register(_Function(module, self._machine.device))

    def launchKernel(
        self,
        f,
        grid_dim_x,
        grid_dim_y,
        grid_dim_z,
        block_dim_x,
        block_dim_y,
        block_dim_z,
        shared_mem_bytes,
        stream,
        kernel_params,
        extra,
    ):
        machine = self._machine
        machine.enter("launchKernel", CUDADriverError)
        library, device = machine.handles[f]
        machine.require(device == machine.device, "the kernel was loaded on another device")
        machine.require(0 < grid_dim_x < 2**31 and 0 < block_dim_x <= 1024, "the grid is empty or too large")
        unused = grid_dim_y, grid_dim_z, block_dim_y, block_dim_z, shared_mem_bytes, kernel_params
        machine.require(unused == (1, 1, 1, 1, 0, 0), "the shim has one dimension, and takes parameters as a buffer")
        buffer_key, buffer, size_key, size, end = (ctypes.c_size_t * 5).from_address(extra)
        machine.require((buffer_key, size_key, end) == (1, 2, 0), "the launch options are malformed")
        parameters = ctypes.string_at(buffer, ctypes.c_size_t.from_address(size).value)
        fits = len(parameters) == library.shim_parameter_bytes() <= _MAX_PARAMETER_BYTES
        machine.require(fits, "the arguments do not fit the kernel's parameters")

        def run():
            for (word,) in struct.iter_unpack("q", parameters):
                if word in _ADDRESSES:
                    machine.require_on_device(word)
            library.shim_launch(min(grid_dim_x, _MAX_BLOCKS_RUN), block_dim_x, parameters)

        machine.queue(stream, run)
