"""A progress bar for commands that read a model."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from doppio.formats.files import Progress


@contextmanager
def progress_bar(description: str) -> Iterator[Progress | None]:
    """A callback that draws on standard error, or None unless that is a terminal. The bar leaves nothing behind."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress  # slow to import, and scripts never need it

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
    )
    terminal = console.Console(stderr=True)
    with progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
