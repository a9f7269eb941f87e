"""doppio beside PyTorch eager on one GPU, in float32, from arrays on the CPU to arrays on the CPU.

Exits 1 only if an answer is wrong. The models have random weights, so nothing is downloaded.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import doppio
from benchmarks.figures import Figure, Tensors, check_answers, ratios, take_turns
from benchmarks.latency import LEVEL

_TURN_SECS = 0.4
_WARM_UP_RUNS = 3  # doppio replays a graph from the third on
_TARGETS = {1: 2.0, 64: LEVEL}  # by batch size
_TOKENS = 128
_COPIED_FLOATS = 16 << 20

Run = Callable[[], Tensors]


class _FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)[0]


def _resnet50() -> tuple[Any, Callable[[int], Any]]:
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    return model, lambda batch: torch.randn(batch, 3, 224, 224)


def _minilm() -> tuple[Any, Callable[[int], Any]]:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return transformers.BertModel(config), lambda batch: torch.randint(config.vocab_size, (batch, _TOKENS))


def _median_secs(run: Run) -> float:
    times: list[float] = []
    while sum(times) < _TURN_SECS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _race(label: str, ours: Run, theirs: Run, rounds: int, at_least: float) -> Figure:
    for _ in range(_WARM_UP_RUNS):
        check_answers(ours(), theirs())
    secs: dict[Run, list[float]] = {ours: [], theirs: []}
    for run in take_turns([ours, theirs], rounds):
        secs[run].append(_median_secs(run))
    detail = "doppio {:.3f} ms, PyTorch {:.3f} ms".format(*(1000 * statistics.median(each) for each in secs.values()))
    return Figure(label, ratios(secs[theirs], secs[ours]), "x", detail, at_least=at_least)


def models(scratch: Path, device: str, rounds: int) -> Iterator[Figure]:
    for name, make in (("ResNet-50", _resnet50), ("MiniLM", _minilm)):
        model, inputs_for = make()
        module, path = _FirstOutput(model).eval(), scratch / f"{name}.onnx"
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(module, (inputs_for(2),), str(path), dynamo=False, **names)
        predictor, module = doppio.load(path, device=device), module.to(device)
        for batch, target in _TARGETS.items():
            runs = _contestants(predictor, module, inputs_for(batch), device)
            yield _race(f"{name} over PyTorch, batch {batch}", *runs, rounds, target)


def _contestants(predictor: doppio.Predictor, module: Any, x: Any, device: str) -> tuple[Run, Run]:
    def eager() -> Tensors:
        with torch.inference_mode():
            return {"y": module(x.to(device)).cpu().numpy()}

    return lambda: predictor.run({"x": x.numpy()}), eager


def copies(scratch: Path, device: str, rounds: int) -> Iterator[Figure]:
    """64 MiB to the GPU and back. PyTorch's side starts and ends in pinned memory, and doppio's in ordinary arrays."""
    net = doppio.Net()
    net.Relu("x", "y")
    doppio.export(path := scratch / "relu.minidb", predict_net=net, parameters={}, inputs=["x"], outputs=["y"])
    predictor = doppio.load(path, device=device)
    x = np.random.default_rng(0).random((1, _COPIED_FLOATS), np.float32)
    source, back = (torch.empty(x.shape, pin_memory=device != "cpu") for _ in range(2))
    resident = source.copy_(torch.from_numpy(x)).to(device)

    def pinned() -> Tensors:
        return {"y": back.copy_(resident.copy_(source)).numpy()}

    yield _race("round trip over a pinned copy", lambda: predictor.run({"x": x}), pinned, rounds, 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contestant takes (default: 5)")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory(prefix="doppio-bench-") as scratch:
        for benchmark in (models, copies):
            for figure in benchmark(Path(scratch), arguments.device, arguments.rounds):
                print(figure, flush=True)


if __name__ == "__main__":
    main()
