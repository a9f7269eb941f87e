"""Which operators a model's nets are written in."""

from __future__ import annotations

from doppio.formats import onnx
from doppio.formats.caffe2.operators import CAFFE2
from doppio.formats.lowering import Dialect
from doppio.formats.model import Model


def dialect_of(model: Model) -> Dialect:
    if model.platform != onnx.PLATFORM:
        return CAFFE2
    from doppio.formats.onnx.operators import ONNX  # slow to import

    return ONNX
