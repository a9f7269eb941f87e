"""What each Caffe2 operator means, in terms of primitives."""

import importlib
import pkgutil

from doppio.formats.caffe2.operators.dialect import CAFFE2

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["CAFFE2"]
