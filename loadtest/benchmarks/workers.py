"""What more workers bring and what they cost, measured on `doppio serve` through tritonclient."""

import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tritonclient.grpc as triton

import doppio
from benchmarks import models
from benchmarks.figures import Figure, Tensors, check_answers, ratios, take_turns
from benchmarks.servers import Server, serving

_TURN_SECS = 5.0  # at the end of a turn one worker idles for up to a request, which must be a small share of it


class _Load:
    """One request over and over. Every response is checked against a run in this process."""

    def __init__(self, model: models.Model) -> None:
        (case,) = model.cases(batch=1, count=1)
        self._model_name = model.path.stem
        self._inputs = [triton.InferInput(name, x.shape, "FP32").set_data_from_numpy(x) for name, x in case.items()]
        self._expected: Tensors = doppio.load(model.path).run(case)

    def requests_per_sec(self, targets: Sequence[Server], duration_secs: float = _TURN_SECS) -> float:
        """With one request in flight for each entry of `targets`."""
        end = time.perf_counter() + duration_secs
        with ThreadPoolExecutor(len(targets)) as threads:
            started = time.perf_counter()
            counts = list(threads.map(lambda server: self._send_until(server, end), targets))
        return sum(counts) / (time.perf_counter() - started)

    def _send_until(self, server: Server, end: float) -> int:
        count = 0
        with triton.InferenceServerClient(server.address) as client:
            while time.perf_counter() < end:
                result = client.infer(self._model_name, self._inputs)
                check_answers({name: result.as_numpy(name) for name in self._expected}, self._expected)
                count += 1
        return count


def scaling(scratch: Path, rounds: int) -> Iterator[Figure]:
    model = models.resnet50(scratch)
    load = _Load(model)
    with (
        serving(model.path, workers=1) as one,
        serving(model.path, workers=1) as other,
        serving(model.path, workers=2) as two,
    ):
        # Two requests in flight for each worker, so that none waits for a client.
        contestants = {"one": [one] * 2, "two": [two] * 4, "apart": [one, other] * 2}
        load.requests_per_sec([one, other, two, two], duration_secs=0.5)
        rates: dict[str, list[float]] = {name: [] for name in contestants}
        for name in take_turns([*contestants], rounds):
            rates[name].append(load.requests_per_sec(contestants[name]))
    detail = f"ResNet-50: {statistics.median(rates['two']):.1f} against {statistics.median(rates['one']):.1f} a second"
    yield Figure("two workers over one", ratios(rates["two"], rates["one"]), "x", detail, at_least=1.8)
    yield Figure("two servers over one", ratios(rates["apart"], rates["one"]), "x", "what the machine allows")


def memory(scratch: Path, _rounds: int) -> Iterator[Figure]:
    model = models.mlp(scratch)
    load = _Load(model)
    resident = {}
    for workers in 1, 8:
        with serving(model.path, workers=workers) as server:
            load.requests_per_sec([server] * 16)
            resident[workers] = server.resident_bytes()
    share = 100 * (resident[8] - resident[1]) / model.parameter_bytes
    detail = f"MLP of {model.parameter_bytes / 1e6:.0f} MB: {resident[8] / 1e6:.0f} against {resident[1] / 1e6:.0f} MB"
    yield Figure("eight workers add, of the weights' size", [share], "%", detail, under=10)
