"""The one exception that the command prints as a line."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


class LoadTestError(Exception):
    """The test cannot run, for a reason that the user can put right."""


@contextlib.contextmanager
def naming_file(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LoadTestError(f"cannot {action} {path}: {error.strerror or error}") from None
