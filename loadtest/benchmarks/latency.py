"""How long one run takes on one thread, beside Caffe2."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import models
from benchmarks.engines import CAFFE2, DOPPIO, Engine
from benchmarks.figures import Figure, check_answers, ratios, take_turns

LEVEL = 0.95  # where both engines wait for the same memory, noise decides which is ahead
_TURN_SECS = 0.4


def resnet50(scratch: Path, rounds: int) -> Iterator[Figure]:
    return _race(models.resnet50(scratch), scratch, rounds, batches=[1], rows=2, at_least=1.5)


def mlp(scratch: Path, rounds: int) -> Iterator[Figure]:
    return _race(models.mlp(scratch), scratch, rounds, batches=[1, 16, 128], rows=16, at_least=LEVEL)


def dlrm(scratch: Path, rounds: int) -> Iterator[Figure]:
    # 1,024 samples read 130 MB of table rows, so a run does not find its rows in the cache from the last rotation.
    return _race(models.dlrm(scratch), scratch, rounds, batches=[1, 16, 128], rows=1024, at_least=LEVEL)


def _race(
    model: models.Model, scratch: Path, rounds: int, *, batches: Sequence[int], rows: int, at_least: float
) -> Iterator[Figure]:
    """At each batch size, runs rotate through as many different inputs as make up `rows` samples."""
    with Engine(DOPPIO, scratch) as ours, Engine(CAFFE2, scratch) as theirs:
        for batch in batches:
            cases = model.cases(batch, count=max(rows // batch, 2))
            for engine in ours, theirs:
                engine.use_cases(cases)
                if batch == batches[0]:
                    engine.load(model.path)
            check_answers(ours.answers(), theirs.answers())  # which also warms both up

            secs: dict[str, list[float]] = {DOPPIO: [], CAFFE2: []}
            for engine in take_turns([ours, theirs], rounds):
                secs[engine.name].append(engine.median_run_secs(_TURN_SECS))
            detail = ", ".join(f"{name} {1000 * statistics.median(times):.3f} ms" for name, times in secs.items())
            speedups = ratios(secs[CAFFE2], secs[DOPPIO])
            yield Figure(f"speed over Caffe2, batch {batch}", speedups, "x", detail, at_least=at_least)
