"""Carries one call between the tests and the Python that has Caffe2. As a script, it is the side that answers."""

import importlib
import pickle
import sys

import numpy as np


class _Pickler(pickle.Pickler):
    """NumPy 1 cannot open the pickles of NumPy 2, so arrays travel as built-in values."""

    def persistent_id(self, value):
        if not isinstance(value, (np.ndarray, np.generic)):
            return None
        return value.dtype.str, value.shape, value.ravel().tolist() if value.dtype == object else value.tobytes()


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, saved):
        dtype, shape, elements = saved
        flat = np.frombuffer(elements, dtype).copy() if isinstance(elements, bytes) else np.array(elements, object)
        return flat.reshape(shape)


def save(path, value):
    with open(path, "wb") as file:
        _Pickler(file, protocol=4).dump(value)


def load(path):
    with open(path, "rb") as file:
        return _Unpickler(file).load()


if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    save(sys.argv[2], getattr(importlib.import_module(module), function)(*load(sys.argv[2])))
