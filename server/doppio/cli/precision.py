"""What `doppio convert --fp16` costs, in the weights and in the outputs."""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from doppio._errors import Error
from doppio.formats.caffe2.half_precision import Packing
from doppio.formats.model import InputDeclaration
from doppio.graph.dtypes import Array
from doppio.runtime.loading import TensorSpec
from doppio.runtime.predictor import Predictor, load

_RANDOM_ROWS = 16
_IMAGE_SIDE = 224  # the usual one, for a pair that has no example of its input
_MAX_RANDOM_ELEMENTS = 1 << 24  # an example shape comes from the file, and may be anything


class Baseline(NamedTuple):
    """A run of the model before its conversion."""

    inputs: dict[str, Array]
    outputs: dict[str, Array]


def record_baseline(path: Path, init: Path | None, declared: list[InputDeclaration]) -> Baseline | Error:
    """A failure is returned, not raised: a model that doppio cannot run can still be converted."""
    try:
        return _run_on_random_inputs(_load_quietly(path, init), {each.name: each.example_shape for each in declared})
    except Error as error:
        return error


def _load_quietly(path: Path, init: Path | None = None) -> Predictor:
    with warnings.catch_warnings(action="ignore"):
        return load(path, init=init)


def _run_on_random_inputs(predictor: Predictor, examples: dict[str, tuple[int, ...] | None]) -> Baseline:
    """Nothing says which sizes of the inputs must agree, so this tries the likely ones until the model accepts some."""
    specs = [spec for spec in predictor.inputs if not spec.optional]
    generator = np.random.default_rng(0)
    refusal = Error("the inputs are too large")
    for rows, other_sizes in (_RANDOM_ROWS, 1), (None, 1), (1, 1), (1, _IMAGE_SIDE):
        shapes = [_guess_shape(spec, examples.get(spec.name), rows, other_sizes) for spec in specs]
        if any(math.prod(shape) > _MAX_RANDOM_ELEMENTS for shape in shapes):
            continue
        inputs = {spec.name: _random(spec, shape, generator) for spec, shape in zip(specs, shapes, strict=True)}
        try:
            return Baseline(inputs, predictor.run(inputs))
        except Error as error:
            refusal = error
    raise refusal


def _guess_shape(spec: TensorSpec, example: tuple[int, ...] | None, rows: int | None, others: int) -> list[int]:
    guess = list(example) if example and len(example) == len(spec.shape) else [others] * len(spec.shape)
    if rows and guess:
        guess[0] = rows
    return [known if known >= 0 else size for known, size in zip(spec.shape, guess, strict=True)]


def _random(spec: TensorSpec, shape: list[int], generator: np.random.Generator) -> Array:
    if spec.dtype.kind == "float":
        return np.asarray(generator.standard_normal(shape), spec.dtype.numpy)
    return np.full(shape, b"" if spec.dtype.kind == "string" else 1, spec.dtype.numpy)  # a valid id and length


def report_weights(packing: Packing) -> None:
    print(f"FC layers packed to float16: {packing.packed_layers} of {packing.packed_layers + len(packing.kept_layers)}")
    for layer in packing.kept_layers:
        print(f"  {layer} stays as it is: its weights are not a shared float32 constant, or it lies inside a Do")
    if packing.measured_weights:
        print(f"Weight error: at most {packing.largest_error:.2e} absolute, {packing.relative_error:.2e} relative")
    if packing.clamped_weights:
        warnings.warn(f"{packing.clamped_weights} weights do not fit in float16 and are clamped", stacklevel=1)


def report_outputs(converted: Path, baseline: Baseline | Error) -> None:
    if isinstance(baseline, Error):
        print(f"Output error: not measured, since the model did not run on random inputs: {baseline}")
        return
    outputs = _load_quietly(converted).run(baseline.inputs)
    print("Output error on random inputs:")
    for name, before in baseline.outputs.items():
        print(f"  {name}: {_difference(before, outputs[name])}")


def _difference(before: Array, after: Array) -> str:
    if before.shape != after.shape:
        return f"the shape changes from {list(before.shape)} to {list(after.shape)}"
    if before.dtype.kind != "f":
        return f"{np.count_nonzero(before != after)} of {before.size} values change"
    changed = (before != after) & ~(np.isnan(before) & np.isnan(after))
    error = np.abs(before[changed].astype(np.float64) - after[changed]).max(initial=0)
    return f"at most {error:.2e}, in values up to {np.abs(before[np.isfinite(before)]).max(initial=0):.3g}"
