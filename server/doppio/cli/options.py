"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[Path, typer.Argument(metavar="PATH", help="A model, as a file or a folder.")]
InitPath = Annotated[Path | None, typer.Option(help="The init net of a pair, if it is not beside the predict net.")]
Threads = Annotated[int, typer.Option(help="How many CPUs one run may use.")]
