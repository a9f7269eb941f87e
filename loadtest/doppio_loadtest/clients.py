"""The processes that send the load. Even one is apart from the command, whose display would delay its requests."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import numpy as np

from doppio_loadtest.errors import LoadTestError
from doppio_loadtest.pacing import Clock, Load, Pacer, Tally
from doppio_loadtest.protocol import Endpoint
from doppio_loadtest.samples import Sample
from doppio_loadtest.transports import Streaming, Transport, Unary

_TICK_SECS = 0.1
_LEAD_SECS = 0.02  # for every process to get its order before the start
_CONNECT_SECS = 10
_STOP = "stop"


class _Order(NamedTuple):
    load: Load
    start: float
    duration_secs: float


class Progress(NamedTuple):
    successes: int
    errors: int


@dataclass(frozen=True)
class Outcome:
    """Of one process."""

    tally: Tally
    busy: float  # the share of the time that it ran or waited for a CPU; the GIL holds it to about 1


class Clients:
    """A context manager. The processes end with it, or when this process dies.

    Within it, Ctrl-C sets `interrupted` and ends the sending early, and only a second one raises.
    """

    def __init__(self, endpoint: Endpoint, samples: Sequence[Sample], streaming: bool, count: int, seed: int) -> None:
        self.interrupted = False
        self._pipes: list[Connection] = []
        self._processes = []
        spawning = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        for index in range(count):
            ours, theirs = spawning.Pipe()
            process = spawning.Process(target=_serve, args=[theirs, endpoint, streaming, [seed, index]], daemon=True)
            with _ignoring_interrupts():  # which the process inherits
                process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        for index, pipe in enumerate(self._pipes):
            first = index * len(samples) // count
            _send(pipe, [*samples[first:], *samples[:first]])
        for pipe in self._pipes:
            _receive(pipe)

    def __enter__(self) -> Clients:
        self._former_handler = signal.signal(signal.SIGINT, self._interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGINT, self._former_handler)
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.kill()
            process.join()
            pipe.close()

    def run(self, load: Load, duration_secs: float, on_progress: Callable[[float, Progress], None]) -> list[Outcome]:
        """Returns when every request has ended."""
        start = time.monotonic() + _LEAD_SECS
        for index, pipe in enumerate(self._pipes):
            _send(pipe, _Order(load.share(index, len(self._pipes)), start, duration_secs))
        progress = dict.fromkeys(self._pipes, Progress(0, 0))
        outcomes: dict[Any, Outcome] = {}
        while running := [pipe for pipe in self._pipes if pipe not in outcomes]:
            ready = wait(running)
            for pipe in filter(ready.__contains__, running):
                if isinstance(news := _receive(pipe), Outcome):
                    outcomes[pipe] = news
                else:
                    progress[pipe] = news
                    if self.interrupted:
                        _send(pipe, _STOP)
            on_progress(time.monotonic() - start, Progress(*map(sum, zip(*progress.values(), strict=True))))
        return list(outcomes.values())

    def _interrupt(self, *_: object) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True


@contextlib.contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def _noticing_death() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise LoadTestError("a client process died") from None


@_noticing_death()
def _send(pipe: Connection, content: object) -> None:
    pipe.send(content)


@_noticing_death()
def _receive(pipe: Connection) -> Any:
    return pipe.recv()


def _serve(pipe: Connection, endpoint: Endpoint, streaming: bool, seed: list[int]) -> None:
    """The main function of a client process."""
    with contextlib.suppress(EOFError, OSError):
        samples, random = pipe.recv(), np.random.default_rng(seed)
        channel = endpoint.open_channel()
        with contextlib.suppress(grpc.FutureTimeoutError):  # the requests will say why
            grpc.channel_ready_future(channel).result(_CONNECT_SECS)
        transport = Streaming(endpoint, channel) if streaming else Unary(endpoint, channel)
        gc.freeze()  # or a full collection would show in the tail
        pipe.send("ready")
        while True:
            if isinstance(order := pipe.recv(), _Order):  # a stop can cross with the outcome
                pipe.send(_carry_out(order, pipe, transport, samples, random))
    os._exit(1)  # the command is gone, and requests may still be in flight


def _carry_out(
    order: _Order, pipe: Connection, transport: Transport, samples: Sequence[Sample], random: np.random.Generator
) -> Outcome:
    pacer = Pacer(transport, samples, Clock(), order.start, order.duration_secs)
    meter = _BusyMeter()
    running = futures.ThreadPoolExecutor(1).submit(pacer.run, order.load, random)
    while not running.done():
        is_sending = time.monotonic() < order.start + order.duration_secs
        futures.wait([running], _TICK_SECS)
        if is_sending:
            meter.read()
        if pipe.poll() and pipe.recv() == _STOP:
            pacer.stop()
        transport.expire()
        pipe.send(Progress(pacer.tally.successes, sum(list(pacer.tally.errors.values()))))
    return Outcome(running.result(), meter.busy)


class _BusyMeter:
    """A client that is denied a CPU limits the load as surely as one that fills a CPU, so both times count."""

    def __init__(self) -> None:
        self.busy = 0.0
        self._started, self._cpu_secs = time.monotonic(), time.process_time()
        self._first_waits = _cpu_waits()
        self._waits: dict[int | None, float] = {}

    def read(self) -> None:
        self._waits |= {thread: secs - self._first_waits.get(thread, 0) for thread, secs in _cpu_waits().items()}
        busy_secs = time.process_time() - self._cpu_secs + max(self._waits.values(), default=0)
        self.busy = min(1, busy_secs / (time.monotonic() - self._started))


def _cpu_waits() -> dict[int | None, float]:
    """How long each thread has been ready to run and not running, where the system tells."""
    waits = {}
    for thread in threading.enumerate():
        with contextlib.suppress(OSError, IndexError):
            waits[thread.native_id] = int(Path(f"/proc/self/task/{thread.native_id}/schedstat").read_text().split()[1])
    return {thread: nanoseconds / 1e9 for thread, nanoseconds in waits.items()}
