"""doppio and Caffe2, each in a process of its own, on one thread and on the same CPU."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks.figures import BenchmarkError, Tensors

DOPPIO, CAFFE2 = "doppio", "Caffe2"

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Engine:
    """The near side of engine_process.py."""

    def __init__(self, name: str, scratch: Path) -> None:
        self.name = name
        self._scratch = scratch
        python = sys.executable if name == DOPPIO else os.environ.get("CAFFE2_PYTHON", "")
        if not os.path.isfile(python):
            raise BenchmarkError("CAFFE2_PYTHON names no Python that has Caffe2; `make bench` installs one")
        self._log = tempfile.TemporaryFile("w+", dir=scratch)  # noqa: SIM115 (closed with the engine)
        self._process = subprocess.Popen(
            [python, Path(__file__).with_name("engine_process.py"), name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | _ONE_THREAD,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(BrokenPipeError), self._log, self._process:
            self._process.kill()

    def use_cases(self, cases: Sequence[Any]) -> None:
        """Runs rotate through these inputs."""
        paths = [str(self._scratch / f"case_{number}.npz") for number in range(len(cases))]
        for path, case in zip(paths, cases, strict=True):
            np.savez(path, **case)
        self._call("read_cases", paths)

    def load(self, path: Path) -> float:
        return float(self._call("load", str(path)))

    def answers(self) -> Tensors:
        path = self._scratch / "answers.npz"
        self._call("write_answers", str(path))
        with np.load(path) as archive:
            return dict(archive)

    def median_run_secs(self, duration_secs: float) -> float:
        return float(self._call("median_run_secs", duration_secs))

    def peak_bytes(self) -> int:
        return int(self._call("peak_bytes"))

    def _call(self, *request: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        if reply := self._process.stdout.readline():
            return json.loads(reply)
        status = self._process.wait()
        self._log.seek(0)
        raise BenchmarkError(f"{self.name} ended with status {status}:\n{self._log.read()[-2000:]}")
