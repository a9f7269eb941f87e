"""The process that holds one engine: `engine_process.py doppio|Caffe2`. Caffe2's Python may be as old as 3.8.

Each line of input is a JSON list, the name of a method of `Driver` and its arguments, and gets a line of JSON back.
"""

from __future__ import annotations

import functools
import itertools
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

if TYPE_CHECKING:
    from benchmarks.figures import Tensors


class Doppio:
    def __init__(self) -> None:
        import doppio

        self._load = doppio.load

    def load(self, path: str) -> None:
        self._predictor = self._load(path, threads=1)

    def prepare(self, inputs: Tensors) -> Callable[[], object]:
        """What is timed: the whole call, with the checking of inputs and the copying of outputs."""
        return functools.partial(self._predictor.run, inputs)

    def answer(self, inputs: Tensors) -> Tensors:
        return self._predictor.run(inputs)


class Caffe2:
    def __init__(self) -> None:
        from caffe2.python import workspace
        from caffe2.python.predictor import predictor_exporter

        workspace.GlobalInit(["caffe2", "--caffe2_log_level=2"])
        self._workspace, self._exporter = workspace, predictor_exporter

    def load(self, path: str) -> None:
        meta = self._exporter.load_from_db(path, "minidb")
        nets = {net.key: net.value for net in meta.nets}
        self._workspace.RunNetOnce(nets["GLOBAL_INIT_NET_TYPE"])
        self._workspace.RunNetOnce(nets["PREDICT_INIT_NET_TYPE"])
        self._net = nets["PREDICT_NET_TYPE"]
        self._workspace.CreateNet(self._net)
        (self._outputs,) = [list(blobs.value) for blobs in meta.blobs if blobs.key == "OUTPUTS_BLOB_TYPE"]

    def prepare(self, inputs: Tensors) -> Callable[[], object]:
        """What is timed: the net alone. A C++ predictor would not pay what Python does to feed and fetch."""
        for name, array in inputs.items():
            self._workspace.FeedBlob(name, array)
        return functools.partial(self._workspace.C.run_net, self._net.name, 1, False)

    def answer(self, inputs: Tensors) -> Tensors:
        self.prepare(inputs)()
        return {name: self._workspace.FetchBlob(name) for name in self._outputs}


class Driver:
    def __init__(self, engine: Doppio | Caffe2) -> None:
        self._engine = engine

    def read_cases(self, paths: list[str]) -> None:
        self._cases = [dict(np.load(path)) for path in paths]
        self._rotation = itertools.cycle(self._cases)

    def load(self, path: str) -> float:
        """Seconds until the first answer, so that work put off until the first run is counted."""
        started = time.perf_counter()
        self._engine.load(path)
        self._engine.answer(self._cases[0])
        return time.perf_counter() - started

    def write_answers(self, path: str) -> None:
        """Each output, joined over the cases."""
        answers = [self._engine.answer(case) for case in self._cases]
        joined: dict[str, Any] = {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}
        np.savez(path, **joined)

    def median_run_secs(self, duration_secs: float) -> float:
        times: list[float] = []
        end = time.perf_counter() + duration_secs
        while len(times) < 3 or time.perf_counter() < end:
            run = self._engine.prepare(next(self._rotation))
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
        return statistics.median(times)

    def peak_bytes(self) -> int:
        # Not getrusage, whose peak is inherited from the parent.
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        return int(status["VmHWM"].split()[0]) << 10


def main(engine_name: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever an engine prints is not a reply
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    driver = Driver(Doppio() if engine_name == "doppio" else Caffe2())
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(driver, method)(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
