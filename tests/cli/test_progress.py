import os
import pty
import subprocess
import sys

from doppio.cli.progress import progress_bar
from tests.corpus import BUNDLES

READ = f"""
from doppio.cli.progress import progress_bar
from doppio.formats.reading import read_model
with progress_bar("Loading [mlp]") as progress:
    read_model({str(BUNDLES / "mlp")!r}, progress=progress)
"""


def test_the_bar_shows_on_a_terminal():
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        subprocess.run([sys.executable, "-c", READ], stderr=stderr, env={**os.environ, "TERM": "xterm"}, check=True)
        assert b"Loading [mlp]" in shown.read(1 << 16)


def test_there_is_no_bar_in_a_pipe(capsys):
    with progress_bar("Loading") as progress:
        assert progress is None
    assert capsys.readouterr() == ("", "")
