"""A server and a clock that exist only as a list of events, so that minutes of load take no time and never vary."""

import heapq
import itertools
import math

import numpy as np

from doppio_loadtest.clients import Outcome
from doppio_loadtest.pacing import Pacer
from doppio_loadtest.protocol import TIMED_OUT, Failure
from doppio_loadtest.results import Step
from doppio_loadtest.samples import Sample


class Simulation:
    """Both the clock and the transport. One worker serves in order of arrival, and does nothing during `stall`."""

    def __init__(self, service_secs=0.001, stall=(0, 0), timeout_secs=math.inf, send_secs=0, refuses=lambda _: False):
        self.service_secs, self.stall, self.timeout_secs = service_secs, stall, timeout_secs
        self.send_secs, self.refuses = send_secs, refuses
        self.time = self.free_at = 0.0
        self.events, self.serials = [], itertools.count()
        self.sent_at, self.most_in_flight = [], 0

    def now(self):
        return self.time

    def wait(self, event, until=math.inf):
        while not event.is_set() and self.events and self.events[0][0] <= until:
            at, _, action = heapq.heappop(self.events)
            self.time = max(self.time, at)
            action()
        if not event.is_set():
            assert math.isfinite(until), "it would wait for ever"
            self.time = max(self.time, until)

    def at(self, time, action):
        heapq.heappush(self.events, (time, next(self.serials), action))

    def send(self, request, on_answer):
        self.sent_at.append(self.time)
        self.time += self.send_secs
        if self.refuses(len(self.sent_at)):
            return on_answer(Failure("UNAVAILABLE", "full"))
        begin = max(self.time, self.free_at)
        self.free_at = (self.stall[1] if self.stall[0] <= begin < self.stall[1] else begin) + self.service_secs
        deadline = self.time + self.timeout_secs
        answer = b"" if self.free_at <= deadline else Failure(TIMED_OUT, "late")
        self.at(min(self.free_at, deadline), lambda: on_answer(answer))
        self.most_in_flight = max(self.most_in_flight, len(self.events))
        return None

    def run(self, load, duration_secs=10, busy=0.1, server=None, stop_at=None):
        pacer = Pacer(self, [Sample(b"")], self, self.time, duration_secs)
        if stop_at:
            self.at(stop_at, pacer.stop)
        return Step.of(load, [Outcome(pacer.run(load, np.random.default_rng(0)), busy)], server)
