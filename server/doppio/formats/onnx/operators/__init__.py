"""What each ONNX operator means, in terms of primitives."""

import importlib
import pkgutil

from doppio.formats.onnx.operators import functions
from doppio.formats.onnx.operators.dialect import ONNX

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
functions.lower_the_rest_by_their_bodies()

__all__ = ["ONNX"]
