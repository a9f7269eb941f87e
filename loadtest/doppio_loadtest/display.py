"""What the terminal shows: progress while a load runs, and the figures at the end."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich import box
from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBars
from rich.table import Column, Table

from doppio_loadtest import tables
from doppio_loadtest.clients import Progress
from doppio_loadtest.results import Results

_LISTED_INPUTS = 4


def report(severity: str, text: object) -> None:
    printable = "".join(character if character.isprintable() else " " for character in str(text))
    print(f"doppio-loadtest: {severity}: {printable}", file=sys.stderr)


@contextlib.contextmanager
def progress_bar(title: str, duration_secs: float) -> Iterator[Callable[[float, Progress], None]]:
    """Shows nothing off a terminal."""
    console = Console(stderr=True)
    columns = TextColumn(title), BarColumn(20), TextColumn("{task.description}")
    with ProgressBars(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bars:
        task = bars.add_task("", total=duration_secs)
        shown_at = -1.0

        def show(elapsed_secs: float, progress: Progress) -> None:
            nonlocal shown_at
            if elapsed_secs >= shown_at + 0.25 and elapsed_secs > 0:
                shown_at = elapsed_secs
                rate = tables.number(progress.successes / elapsed_secs)
                waiting = ", waiting for answers" * (elapsed_secs > duration_secs + 0.25)
                counts = f"{progress.successes:,} requests, {rate}/s, {progress.errors:,} errors{waiting}"
                bars.update(task, completed=elapsed_secs, description=counts, refresh=True)

        yield show


def show_results(results: Results) -> None:
    inputs = [f"{name} {described}" for name, described in results.inputs.items()]
    if len(inputs) > _LISTED_INPUTS:
        inputs[_LISTED_INPUTS - 1 :] = [f"and {len(inputs) - _LISTED_INPUTS + 1} more"]
    headings, rows = tables.figures(results)
    table = Table(*(Column(each, justify="right") for each in headings), box=box.SIMPLE_HEAD, collapse_padding=True)
    for step, row in zip(results.steps, rows, strict=True):
        table.add_row(*row, style="bold" if step is results.found else None)

    # Wider than any table, which would otherwise be cut to fit.
    console = Console(width=1000, markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(f"{results.model} on {tables.setting(results)}", f"Inputs: {'; '.join(inputs) or 'none'}", sep="\n")
    console.print(table)
    for line in filter(None, [results.conclusion, *results.remarks]):
        console.print(line)
    for warning in results.warnings():
        report("warning", warning)
    for failure in results.failures():
        report("failed", failure)
