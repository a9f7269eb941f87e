import contextlib
import functools

import pytest

from tests.serving.harness import start_server


@pytest.fixture
def serve():
    """Starts servers, which stop when the test ends."""
    with contextlib.ExitStack() as stack:
        yield functools.partial(start_server, stack)
