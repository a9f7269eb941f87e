"""How a model is to be run."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

from doppio._errors import Error, Unsupported
from doppio.primitives.constants import MEMORY_BYTES

_MAX_THREADS = 1024


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    threads: int = 1  # that one run may use
    max_run_bytes: int = MEMORY_BYTES // 2  # of one workspace; a run that needs more fails alone

    def __post_init__(self) -> None:
        if self.device != "cpu":
            raise Unsupported(f"device {self.device!r} is not supported; the only one is 'cpu'")
        if not isinstance(self.threads, numbers.Integral) or not 1 <= self.threads <= _MAX_THREADS:
            raise Error(f"threads: expected a whole number from 1 to {_MAX_THREADS}, got {self.threads!r}")
