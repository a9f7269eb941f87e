"""Runs code under real Caffe2, which lives in an environment of its own: `make install-caffe2`."""

import os
import subprocess
import tempfile
from pathlib import Path

from tests.oracle.scripts import exchange

SCRIPTS = Path(__file__).parent / "scripts"
PYTHON = Path(os.environ.get("CAFFE2_PYTHON", Path(__file__).parents[2] / ".venv-caffe2" / "bin" / "python"))


def run_script(script, *arguments):
    """The standard output of a Python 3.8 script that may import Caffe2. Raises if it fails."""
    if not PYTHON.exists():
        raise RuntimeError(f"there is no {PYTHON}; run `make install-caffe2` or set CAFFE2_PYTHON")
    environment = {**os.environ, "PYTHONPATH": str(SCRIPTS)}
    done = subprocess.run([PYTHON, script, *map(str, arguments)], capture_output=True, text=True, env=environment)
    if done.returncode:
        lines = [line[:300] for line in done.stderr.splitlines() if not line.startswith("frame #")]
        raise RuntimeError("\n".join([f"{script} failed under Caffe2:", *lines[-20:]]))
    return done.stdout


def call(function, *arguments):
    """Calls "module.function" from scripts/. Arguments and results are built-in values and arrays."""
    with tempfile.TemporaryDirectory() as folder:
        message = Path(folder) / "message"
        exchange.save(message, arguments)
        run_script(SCRIPTS / "exchange.py", function, message)
        return exchange.load(message)


def run_bundle(path, cases, name=""):
    """The outputs of a minidb bundle for each dict of inputs, run in order in one thread's workspace."""
    return call("predictors.run_bundle", str(path), cases, name)
