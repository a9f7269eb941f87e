"""Decides when one process sends its requests, and keeps the tally of what became of them."""

from __future__ import annotations

import functools
import itertools
import math
import threading
import time
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from doppio_loadtest.protocol import TIMED_OUT, WRONG_ANSWER, Failure, message
from doppio_loadtest.samples import Sample
from doppio_loadtest.transports import Transport

# What an open loop may have in flight. Later arrivals wait in the client, and that wait counts as latency.
MAX_IN_FLIGHT = 10_000
_MAX_BYTES_IN_FLIGHT = 1 << 30
# How long past its end an open loop goes on sending the requests that it is behind with.
_CATCH_UP_SECS = 1.0
_DRAWN_AT_ONCE = 1024


@dataclass(frozen=True)
class Load:
    """A closed loop if it has a concurrency, and an open loop if it has a rate, in requests a second."""

    concurrency: int | None = None
    rate: float | None = None

    def __str__(self) -> str:
        return f"{self.concurrency} in flight" if self.rate is None else f"{self.rate:,.10g}/s"

    def share(self, index: int, processes: int) -> Load:
        """Independent Poisson arrivals add up to Poisson arrivals."""
        if self.rate is not None:
            return Load(rate=self.rate / processes)
        return Load(concurrency=len(range(index, self.concurrency or 0, processes)))


class Clock:
    """In seconds, the same in every process of a machine. Tests put a stepped one in its place."""

    def now(self) -> float:
        return time.monotonic()

    def wait(self, event: threading.Event, until: float = math.inf) -> None:
        event.wait(until - self.now() if math.isfinite(until) else None)


@dataclass
class Tally:
    successes: int = 0
    errors: Counter[str] = field(default_factory=Counter)  # by kind
    messages: dict[str, str] = field(default_factory=dict)  # the first of each kind
    unsent: int = 0
    latencies: array[float] = field(default_factory=lambda: array("f"))
    error_latencies: array[float] = field(default_factory=lambda: array("f"))  # of errors other than timeouts
    lags: array[float] = field(default_factory=lambda: array("f"))  # how late the client itself made each request
    sending_secs: float = 0
    last_success_secs: float = 0  # from the start


def poisson_offsets(rate: float, duration_secs: float, random: np.random.Generator) -> Iterator[float]:
    """A Poisson process, given that it has its mean count. Left to chance, a short test would offer another rate.

    Such arrivals are uniform draws in ascending order, and the time left after each shrinks by an independent factor.
    """
    shrinkage = 0.0
    for left in range(int(rate * duration_secs + random.random()), 0, -_DRAWN_AT_ONCE):
        counts = np.arange(left, max(0, left - _DRAWN_AT_ONCE), -1)
        shrinkages = shrinkage + np.cumsum(random.exponential(1 / counts))
        yield from (-duration_secs * np.expm1(-shrinkages)).tolist()
        shrinkage = shrinkages[-1]


class Pacer:
    """Runs one load once. Every request that it sends is waited for, so the slowest cannot drop out of the figures."""

    def __init__(
        self, transport: Transport, samples: Sequence[Sample], clock: Clock, start: float, duration_secs: float
    ) -> None:
        self.tally = Tally()
        self._transport, self._clock = transport, clock
        self._samples = itertools.cycle(samples)
        self._start, self._end = start, start + duration_secs
        largest = max(len(sample.request) for sample in samples)
        self._max_in_flight = max(1, min(MAX_IN_FLIGHT, _MAX_BYTES_IN_FLIGHT // (largest + 1)))
        self._stopped = threading.Event()
        self._answered = threading.Event()
        self._wake_at_in_flight = -1  # `_answered` is set when no more than this many are left
        self._is_closed_loop = False
        self._lock = threading.Lock()  # guards the tally and the three below
        self._in_flight = 0
        self._owed = 0  # requests that a closed loop is about to send; they count as in flight
        self._paying = False

    def stop(self) -> None:
        """Ends the sending now. For any thread."""
        self._end = min(self._end, self._clock.now())
        self._stopped.set()

    def run(self, load: Load, random: np.random.Generator) -> Tally:
        self._clock.wait(self._stopped, self._start)
        if load.rate is None:
            self._is_closed_loop = True
            self._in_flight = load.concurrency or 0
            self._send_more(self._in_flight)
        else:
            self._send_at(poisson_offsets(load.rate, self._end - self._start, random))
        self._clock.wait(self._stopped, self._end)
        self._wait_for_in_flight(0)
        self.tally.sending_secs = self._end - self._start
        return self.tally

    def _send_more(self, count: int) -> None:
        """An answer can come before `send` returns. The next request then goes in this loop, without recursion."""
        with self._lock:
            self._owed += count
            if self._paying:
                return
            self._paying = True
        while True:
            with self._lock:
                if not self._owed:
                    self._paying = False
                    return
                self._owed -= 1
            self._send(self._clock.now())

    def _send_at(self, offsets: Iterator[float]) -> None:
        held_until = -math.inf  # by the server, which had left no room for another request
        for due in (self._start + offset for offset in offsets):
            if self._clock.now() < due:
                self._clock.wait(self._stopped, due)
            if self._in_flight >= self._max_in_flight:
                self._wait_for_in_flight(self._max_in_flight - 1, self._end + _CATCH_UP_SECS)
                held_until = self._clock.now()
            now = self._clock.now()
            if due > self._end:
                break
            if now >= self._end + _CATCH_UP_SECS:
                self._give_up(itertools.chain([due - self._start], offsets), now - self._start)
                break
            with self._lock:
                self._in_flight += 1
                if due > held_until:
                    self.tally.lags.append(now - due)
            self._send(due)

    def _give_up(self, offsets: Iterator[float], elapsed_secs: float) -> None:
        """These have waited at least this long, which the tail must show."""
        duration_secs = self._end - self._start
        while (due := np.fromiter(itertools.islice(offsets, 1 << 16), float)).size and due[0] <= duration_secs:
            waits = (elapsed_secs - due[due <= duration_secs]).astype(np.float32)
            with self._lock:
                self.tally.unsent += len(waits)
                self.tally.latencies.frombytes(waits.tobytes())

    def _wait_for_in_flight(self, most: int, until: float = math.inf) -> None:
        with self._lock:
            if self._in_flight <= most:
                return
            self._wake_at_in_flight = most
            self._answered.clear()
        self._clock.wait(self._answered, until)

    def _send(self, due: float) -> None:
        sample = next(self._samples)
        self._transport.send(sample.request, functools.partial(self._record, sample, due))

    def _record(self, sample: Sample, due: float, answer: Any) -> None:
        now, tally = self._clock.now(), self.tally
        failure = answer if isinstance(answer, Failure) else _check(sample, answer)
        goes_on = self._is_closed_loop and now < self._end
        with self._lock:
            if failure is None:
                tally.successes += 1
                tally.last_success_secs = max(tally.last_success_secs, now - self._start)
            else:
                tally.errors[failure.kind] += 1
                tally.messages.setdefault(failure.kind, failure.message)
            # Quick refusals would flatter the latency. So would leaving out the requests that were never answered.
            kept = tally.latencies if failure is None or failure.kind == TIMED_OUT else tally.error_latencies
            kept.append(now - due)
            if not goes_on:
                self._in_flight -= 1
                if self._in_flight <= self._wake_at_in_flight:
                    self._answered.set()
        if goes_on:
            self._send_more(1)


def _check(sample: Sample, answer: Any) -> Failure | None:
    if sample.expectation is None:
        return None
    try:
        response = message("ModelInferResponse").FromString(answer) if isinstance(answer, bytes) else answer
    except DecodeError:
        return Failure(WRONG_ANSWER, "the response is not a ModelInferResponse")
    return sample.expectation.check(response)
