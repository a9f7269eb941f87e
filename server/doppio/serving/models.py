"""The model versions that a server has live, and how a request finds its own."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from doppio import _native
from doppio._errors import InvalidInput, NotFound
from doppio.runtime.loading import LoadedModel

_ECHOED_CHARACTERS = 100
_LISTED_MODELS = 16
_MAX_VERSION_DIGITS = 19


@dataclass(frozen=True)
class Limits:
    """What one model version may take up."""

    workers: int
    max_queue_size: int = 256  # requests that may wait, besides one for each worker
    max_queue_bytes: int = 1 << 30
    max_input_bytes: int = 4 << 30  # of one request's decoded inputs


class ModelVersion:
    """A loaded model with its queue and workers. Every worker has run the predict init net by the time this exists."""

    def __init__(self, model: LoadedModel, version: int, cpus: _native.CpuPool, limits: Limits) -> None:
        self.model = model
        self.version = version
        self.limits = limits
        self.scheduler = _native.Scheduler(
            model.name,
            str(version),
            model.runner,
            cpus,
            workers=limits.workers,
            max_queue_size=limits.max_queue_size,
            max_queue_bytes=limits.max_queue_bytes,
            max_input_bytes=limits.max_input_bytes,
        )


class ModelTable:
    """Thread-safe. A change replaces the whole table, so a request takes no lock to read it."""

    def __init__(self) -> None:
        self._versions: dict[str, dict[int, ModelVersion]] = {}
        self._change_lock = threading.Lock()

    def __iter__(self) -> Iterator[ModelVersion]:
        return (served for versions in self._versions.values() for served in versions.values())

    def add(self, served: ModelVersion) -> None:
        name = served.model.name
        with self._change_lock:
            self._versions = self._versions | {name: self._versions.get(name, {}) | {served.version: served}}

    def versions(self, name: str) -> list[int]:
        return sorted(self._versions.get(name, ()))

    def find(self, name: str, version: str) -> ModelVersion:
        """`name` and `version` are as a client sent them; an empty version means the newest."""
        # Scripts written for Triton look for the words "Request for unknown model".
        versions = self._versions.get(name)
        if versions is None:
            known = ", ".join(sorted(self._versions)[:_LISTED_MODELS]) or "none"
            raise NotFound(f"Request for unknown model: {_echo(name)}; the server has: {known}")
        if not version:
            return versions[max(versions)]
        if not (version.isascii() and version.isdigit() and len(version) <= _MAX_VERSION_DIGITS):
            raise InvalidInput(f"expected a model version that is a decimal number, got {_echo(version)}")
        if int(version) not in versions:
            known = ", ".join(map(str, sorted(versions)))
            raise NotFound(f"Request for unknown model: '{name}' version {version}; its versions are: {known}")
        return versions[int(version)]

    def drain(self, timeout_secs: float) -> bool:
        """Finishes accepted requests and ends the workers. False if time ran out and some had to be cancelled."""
        deadline = time.monotonic() + timeout_secs
        finished = [served.scheduler.drain(deadline - time.monotonic()) for served in self]
        for served in self:
            served.scheduler.close()
        return all(finished)


def _echo(text: str) -> str:
    return repr(text[:_ECHOED_CHARACTERS])
