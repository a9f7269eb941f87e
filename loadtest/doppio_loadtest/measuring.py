"""Takes one step of a test: a warm-up, and then a load between two readings of the server's statistics."""

import time
from dataclasses import dataclass

from doppio_loadtest import display
from doppio_loadtest.clients import Clients, Outcome
from doppio_loadtest.pacing import Load
from doppio_loadtest.results import Step
from doppio_loadtest.target import ServerCounts, Target

# Triton counts a request just after it has answered it.
_SETTLING_READS = 10
_SETTLING_PAUSE_SECS = 0.02


@dataclass(frozen=True)
class Meter:
    target: Target
    clients: Clients
    warmup_secs: float
    duration_secs: float

    def measure(self, load: Load) -> Step | None:
        """None once the user has interrupted. The warm-up ends first, so the server's counts are of the step alone."""
        if self.clients.interrupted:
            return None
        warmup_requests = 0
        if self.warmup_secs:
            warmup_requests = _successes(self._run(f"warming up at {load}", load, self.warmup_secs)[0])
            if self.clients.interrupted:
                return None
        return Step.of(load, *self._run(str(load), load, self.duration_secs), warmup_requests)

    def _run(self, title: str, load: Load, duration_secs: float) -> tuple[list[Outcome], ServerCounts | None]:
        before = self.target.counts()
        with display.progress_bar(title, duration_secs) as show:
            outcomes = self.clients.run(load, duration_secs, show)
        return outcomes, before and self._counted_since(before, _successes(outcomes))

    def _counted_since(self, before: ServerCounts, successes: int) -> ServerCounts | None:
        after = self.target.counts()
        for _ in range(_SETTLING_READS):
            if after is None or (after - before).successes >= successes:
                break
            time.sleep(_SETTLING_PAUSE_SECS)
            after = self.target.counts()
        return after and after - before


def _successes(outcomes: list[Outcome]) -> int:
    return sum(outcome.tally.successes for outcome in outcomes)
