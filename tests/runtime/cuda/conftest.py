import os

import pytest

from doppio.runtime.cuda import device, libraries, memory
from tests.stand_in import libraries_of
from tests.stand_in.compiler import SANITIZED
from tests.stand_in.machine import Machine

ON_REAL_GPU = os.environ.get("DOPPIO_TEST_GPU") == "real"


@pytest.fixture
def machine(monkeypatch):
    """A new stand-in, which "cuda" means for the length of the test."""
    machine = Machine()
    monkeypatch.setattr(libraries, "load", lambda: libraries_of(machine))
    device.open_gpu.cache_clear()
    yield machine
    device.open_gpu.cache_clear()
    assert machine.violations == []


@pytest.fixture
def gpu(request, monkeypatch):
    """The real GPU under `make test-gpu`, and otherwise the stand-in."""
    if not ON_REAL_GPU:
        request.getfixturevalue("machine")
    if SANITIZED:  # a kernel that overruns a tensor must not land in the slack of its block
        monkeypatch.setattr(memory, "block_size", lambda size_bytes: size_bytes)
