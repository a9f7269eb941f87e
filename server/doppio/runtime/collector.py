"""Keeps Python's cycle collector out of the way while a plan is compiled."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A long net makes millions of live objects, and scanning them would be a sixth of its compile time.

    If threads overlap here, the first to enter ends the pause when it leaves.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
