"""The figures of a test, and the verdict on them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from doppio_loadtest.clients import Outcome
from doppio_loadtest.pacing import Load
from doppio_loadtest.protocol import TIMED_OUT, WRONG_ANSWER
from doppio_loadtest.target import ServerCounts

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p999": 99.9}
# Evenly spaced on the axis of "nines", from the fastest request to p99.99.
_CURVE = tuple(100 - 10 ** (2 - tenths / 10) for tenths in range(41))

_BUSY_LIMIT = 0.85
# The client is the limit if its lateness alone is this much of the p99, and more than timers are off by anyway.
_LAG_SHARE = 0.25
_NEGLIGIBLE_LAG_MS = 5


@dataclass(frozen=True)
class Step:
    """What one load gave."""

    load: Load
    duration_secs: float  # of the sending
    elapsed_secs: float  # until the last success, if that came later
    requests: int  # the successful ones
    errors_by_kind: dict[str, int]
    error_messages: dict[str, str]
    unsent: int
    latency_ms: dict[str, float]  # empty if nothing was answered or timed out
    latency_curve: list[tuple[float, float]]  # a percentile and its latency in ms
    client_busy: float
    client_lag_ms: float
    server: ServerCounts | None
    warmup_requests: int = 0

    @staticmethod
    def of(load: Load, outcomes: Sequence[Outcome], server: ServerCounts | None, warmup_requests: int = 0) -> Step:
        tallies = [outcome.tally for outcome in outcomes]
        latencies = np.concatenate([tally.latencies for tally in tallies]) * 1e3
        lags = np.concatenate([tally.lags for tally in tallies]) * 1e3
        with_errors = np.concatenate([latencies, *(np.asarray(tally.error_latencies) * 1e3 for tally in tallies)])

        def percentiles(shares: Sequence[float]) -> list[float]:
            """Errors can only raise them. A server that stalls and then drops its backlog has still stalled."""
            return list(map(max, _percentiles(latencies, shares), _percentiles(with_errors, shares)))

        latency_ms = {}
        if latencies.size:
            latency_ms = dict(zip(PERCENTILES, percentiles([*PERCENTILES.values()]), strict=True))
            latency_ms |= {"min": float(latencies.min()), "max": float(with_errors.max())}
            latency_ms["mean"] = float(latencies.mean(dtype=float))
        resolved = [share for share in _CURVE if (100 - share) / 100 * latencies.size > 0.999]
        duration_secs = max(1e-6, *(tally.sending_secs for tally in tallies))
        return Step(
            load,
            duration_secs,
            max(duration_secs, *(tally.last_success_secs for tally in tallies)),
            sum(tally.successes for tally in tallies),
            dict(sum((tally.errors for tally in tallies), Counter[str]()).most_common()),
            {kind: text for tally in tallies for kind, text in tally.messages.items()},
            sum(tally.unsent for tally in tallies),
            latency_ms,
            list(zip(resolved, percentiles(resolved), strict=True)) if resolved else [],
            max(outcome.busy for outcome in outcomes),
            _percentiles(lags, [99])[0] if lags.size else 0,
            server if server and min(astuple(server)) >= 0 else None,  # a reload starts the counts again
            warmup_requests,
        )

    @property
    def errors(self) -> int:
        return sum(self.errors_by_kind.values())

    @property
    def throughput(self) -> float:
        return self.requests / self.elapsed_secs

    @property
    def error_rate(self) -> float:
        failed = self.errors + self.unsent
        return failed / (failed + self.requests) if failed else 0

    @property
    def p99_ms(self) -> float:
        return self.latency_ms.get("p99", math.inf)

    @property
    def is_p99_cut_short(self) -> bool:
        """The client gave up on the slowest requests, so the true p99 may be any amount higher."""
        abandoned = self.errors_by_kind.get(TIMED_OUT, 0) + self.unsent
        return 100 * abandoned > self.requests + abandoned

    @property
    def split_ms(self) -> dict[str, float] | None:
        """The mean latency by where it was spent. "other" is the network, gRPC at both ends, and the client."""
        if not (self.server and self.server.successes and self.latency_ms):
            return None
        queue, compute = (ns / self.server.successes / 1e6 for ns in (self.server.queue_ns, self.server.compute_ns))
        return {"queue": queue, "compute": compute, "other": max(0, self.latency_ms["mean"] - queue - compute)}

    @property
    def client_limit(self) -> str | None:
        """How the client held the load back, if it did."""
        if self.client_busy >= _BUSY_LIMIT and self.errors <= self.requests:  # refusals outrun any client
            return f"a client process was busy {self.client_busy:.0%} of the time"
        if self.client_lag_ms > max(_NEGLIGIBLE_LAG_MS, _LAG_SHARE * self.p99_ms):
            return f"requests left up to {self.client_lag_ms:,.0f} ms late"
        return None

    def warnings(self) -> Iterator[str]:
        if self.client_limit:
            remedy = "raise --processes, or give the client CPUs of its own"
            yield f"the client, not the server, may be the limit: {self.client_limit}; {remedy}"
        if self.unsent:
            yield f"{self.unsent:,} requests were due and never sent; the latency counts their wait so far"
        for kind, count in self.errors_by_kind.items():
            yield f"{count:,} failed with {kind}: {' '.join(self.error_messages[kind].split())[:300]}"
        if self.server and not self.requests <= self.server.successes <= self.requests + self.errors:
            yield f"the server counted {self.server.successes:,} successes, and the client {self.requests:,}"

    def to_json(self) -> dict[str, Any]:
        server = self.server and {
            "requests": self.server.successes,
            "errors": self.server.failures,
            "rows": self.server.rows,
            "executions": self.server.executions,
            **{f"{part}_ms": (self.split_ms or {}).get(part) for part in ("queue", "compute")},
        }
        return {
            "concurrency": self.load.concurrency,
            "rate": self.load.rate,
            "duration_secs": self.duration_secs,
            "elapsed_secs": self.elapsed_secs,
            "requests": self.requests,
            "errors": self.errors,
            "errors_by_kind": self.errors_by_kind,
            "unsent": self.unsent,
            "warmup_requests": self.warmup_requests,
            "throughput": self.throughput,
            "latency_ms": {name: self.latency_ms.get(name) for name in (*PERCENTILES, "min", "mean", "max")},
            "client": {"limited": bool(self.client_limit), "busy": self.client_busy, "lag_ms": self.client_lag_ms},
            "server": server,
        }


def _percentiles(values: Any, shares: Sequence[float]) -> list[float]:
    """Each is a value that occurred: the least that at least that share are no greater than."""
    ranks = [max(0, math.ceil(round(share * len(values) / 100, 6)) - 1) for share in shares]
    return [float(value) for value in np.partition(values, ranks)[ranks]]


@dataclass(frozen=True)
class Thresholds:
    max_p99_ms: float | None = None
    max_error_rate: float | None = None
    min_throughput: float | None = None


@dataclass(frozen=True)
class Results:
    url: str
    model: str
    server_name: str
    streaming: bool
    processes: int
    inputs: dict[str, str]
    probes: int
    steps: list[Step]  # never empty
    notes: list[str] = field(default_factory=list)
    thresholds: Thresholds = Thresholds()
    search_p99_ms: float | None = None
    found: Step | None = None  # by the search

    @property
    def headline(self) -> Step:
        if self.search_p99_ms is not None:
            return self.found or self.steps[0]
        return max(self.steps, key=lambda step: step.throughput)

    @property
    def conclusion(self) -> str | None:
        if self.found:
            return f"The highest rate that keeps p99 within {self.search_p99_ms:g} ms is {self.found.load}."
        return None

    @property
    def remarks(self) -> list[str]:
        """The notes, and what else a reader of the figures should know."""
        timed = [step for step in self.steps if step.latency_ms]
        scant = [str(step.load) for step in timed if step.requests + step.errors + step.unsent < 100]
        caution = f"At {', '.join(scant)} there were under 100 requests, so p99 is just the slowest; raise --duration."
        probes = (
            f"The server also saw {self.probes:,} probe{'s' * (self.probes > 1)} for valid inputs, not counted here."
        )
        return self.notes + [probes] * bool(self.probes) + [caution] * bool(scant)

    def warnings(self) -> list[str]:
        return [f"at {step.load}, {warning}" for step in self.steps for warning in step.warnings()]

    def failures(self) -> list[str]:
        """Why the test fails; nothing if it passes."""
        failures, limits = [], self.thresholds
        if wrong := sum(step.errors_by_kind.get(WRONG_ANSWER, 0) for step in self.steps):
            failures.append(f"{wrong:,} answers were wrong")
        elif not any(step.requests for step in self.steps):
            failures.append("no request succeeded")
        if self.search_p99_ms is not None and not self.found:
            failures.append(f"no rate that was tried keeps p99 within {self.search_p99_ms:g} ms")
        # A search goes past the limits on purpose.
        for step in self.steps if self.search_p99_ms is None else [self.headline]:
            if limits.max_p99_ms is not None and step.p99_ms > limits.max_p99_ms:
                failures.append(f"at {step.load}, p99 is {step.p99_ms:,.2f} ms, over {limits.max_p99_ms:g}")
            elif limits.max_p99_ms is not None and step.is_p99_cut_short:
                failures.append(f"at {step.load}, p99 is unknown: over 1% of the requests timed out or were never sent")
            if limits.max_error_rate is not None and step.error_rate > limits.max_error_rate:
                failures.append(
                    f"at {step.load}, the error rate is {step.error_rate:.3g}, over {limits.max_error_rate:g}"
                )
        if limits.min_throughput is not None and self.headline.throughput < limits.min_throughput:
            failures.append(f"the throughput is {self.headline.throughput:,.1f}/s, under {limits.min_throughput:g}")
        return failures

    def to_json(self) -> dict[str, Any]:
        search = {"p99_ms": self.search_p99_ms, "rate": self.found and self.found.load.rate}
        return {
            "url": self.url,
            "model": self.model,
            **self.headline.to_json(),
            "streaming": self.streaming,
            "processes": self.processes,
            "inputs": self.inputs,
            "probes": self.probes,
            "search": None if self.search_p99_ms is None else search,
            "notes": self.remarks,
            "warnings": self.warnings(),
            "failures": self.failures(),
            "steps": [step.to_json() for step in self.steps],
        }
