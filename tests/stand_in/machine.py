"""The state of a pretend GPU, and the rules of CUDA that it holds its callers to.

Work on a stream happens only when somebody waits for it, and new memory is full of NaN, so a missing synchronisation
gives a wrong answer. A broken rule is noted in `violations`, since a test that expects a refusal would take the
exception for one.
"""

import bisect
import ctypes
import itertools
import threading
from collections import Counter
from dataclasses import dataclass, field

_libc = ctypes.CDLL(None)  # so that a sanitizer guards each allocation
_libc.malloc.restype, _libc.malloc.argtypes, _libc.free.argtypes = ctypes.c_void_p, [ctypes.c_size_t], [ctypes.c_void_p]

OUT_OF_MEMORY, ILLEGAL_ADDRESS, CAPTURE_INVALIDATED = 2, 700, 901


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA driver error {status}")
        self.status = status


@dataclass
class Stream:
    device: int
    queued: list = field(default_factory=list)
    captured: list | None = None
    may_allocate: bool = True


class Machine:
    """Two GPUs that share one capacity."""

    def __init__(self):
        self.capacity_bytes = 8 << 30
        self.fatal_status = None  # once set, every call fails with it
        self.refuses_capture = False
        self.violations = []
        self.calls = Counter()
        self.allocations = {}  # by address: the size, and the device or "pinned"
        self.handles = {}  # streams, graphs and functions
        self.thread = threading.local()
        self.lock = threading.RLock()
        self._addresses = []
        self._numbers = itertools.count(1)

    def require(self, holds, rule):
        if not holds:
            self.violations.append(rule)
            raise AssertionError(rule)

    def enter(self, call, error=CUDARuntimeError):
        self.calls[call] += 1
        if self.fatal_status:
            raise error(self.fatal_status)

    @property
    def device(self):
        return getattr(self.thread, "device", 0)

    def register(self, thing):
        self.handles[number := next(self._numbers)] = thing
        return number

    def streams(self):
        return [thing for thing in list(self.handles.values()) if isinstance(thing, Stream)]

    def stream(self, handle):
        stream = self.handles.get(handle)
        self.require(isinstance(stream, Stream), "a stream is the default one or has been destroyed")
        self.require(stream.device == self.device, "a stream is not on the current device")
        return stream

    def queue(self, handle, work):
        stream = self.stream(handle)
        (stream.queued if stream.captured is None else stream.captured).append(work)

    def finish(self, stream):
        self.require(stream.captured is None, "waiting for a stream that is being captured")
        queued, stream.queued = stream.queued, []
        for work in queued:
            work()

    @property
    def used_bytes(self):
        return sum(size for size, place in list(self.allocations.values()) if place != "pinned")

    def allocate(self, size, place):
        self.require(all(stream.may_allocate for stream in self.streams()), "allocating during a strict capture")
        with self.lock:
            if place != "pinned" and self.used_bytes + size > self.capacity_bytes:
                raise CUDARuntimeError(OUT_OF_MEMORY)
            address = _libc.malloc(size)
            ctypes.memset(address, 0xFF, min(size, 1 << 20))
            self.allocations[address] = size, place
            bisect.insort(self._addresses, address)
        return address

    def free(self, address, pinned):
        self.require(hasattr(self.thread, "device"), "freeing with no device selected makes a context on GPU 0")
        capturing = any(stream.captured is not None for stream in self.streams())
        self.require(not capturing or getattr(self.thread, "capturing", False), "freeing while another thread captures")
        with self.lock:
            self.require(address in self.allocations, "freeing what is not allocated")
            self.require((self.allocations.pop(address)[1] == "pinned") == pinned, "freeing the other kind of memory")
            self._addresses.remove(address)
            _libc.free(address)

    def place_of(self, address, size=1):
        """The device that holds all of the range, "pinned", or None for any other memory."""
        with self.lock:
            index = bisect.bisect_right(self._addresses, address) - 1
            if index < 0:
                return None
            length, place = self.allocations[start := self._addresses[index]]
        return place if address + size <= start + length else None

    def require_on_device(self, address, size=1):
        self.require(self.place_of(address, size) == self.device, "an operand is not in the device's memory")
