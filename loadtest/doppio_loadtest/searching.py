"""Finds the highest rate that keeps a given p99."""

import math
from collections.abc import Callable

from doppio_loadtest.pacing import Load
from doppio_loadtest.results import Step

_PRECISION = 1.05
_FEWEST_REQUESTS = 5  # in a step; slower rates tell nothing
_MAX_STEPS = 24
_BACKLOG_SHARE = 0.1


def keeps_up(step: Step, p99_ms: float, max_error_rate: float) -> bool:
    """A short overload can stay under a generous p99, so the backlog at the end must be small as well."""
    if not step.requests or step.p99_ms > p99_ms or step.is_p99_cut_short or step.error_rate > max_error_rate:
        return False
    backlog_secs = step.elapsed_secs - step.duration_secs - step.latency_ms["min"] / 1e3
    return backlog_secs <= _BACKLOG_SHARE * step.duration_secs


def search(
    measure: Callable[[Load], Step | None], rate: float, p99_ms: float, max_error_rate: float
) -> tuple[list[Step], Step | None]:
    """The steps by rate, and the best that kept up. It doubles or halves from `rate`, and then bisects.

    `measure` gives None to end the search.
    """
    steps: list[Step] = []
    best, low, high = None, 0.0, math.inf
    while len(steps) < _MAX_STEPS and high > low * _PRECISION and (step := measure(Load(rate=rate))):
        steps.append(step)
        if keeps_up(step, p99_ms, max_error_rate):
            best, low = step, rate
        else:
            high = rate
        rate = float(f"{2 * low if math.isinf(high) else math.sqrt(low * high) or high / 2:.3g}")
        if not best and rate * step.duration_secs < _FEWEST_REQUESTS:
            break
    return sorted(steps, key=lambda each: each.load.rate or 0), best
