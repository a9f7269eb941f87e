import copy
import pickle
import subprocess
import sys

import pytest

import doppio

NAMES = [name for name, value in vars(doppio).items() if isinstance(value, type(doppio.float32))]


@pytest.mark.parametrize("name", NAMES)
def test_a_dtype_is_a_singleton_whose_repr_is_its_name(name):
    dtype = getattr(doppio, name)
    assert repr(dtype) == f"doppio.{name}"
    assert copy.copy(dtype) is copy.deepcopy([dtype])[0] is dtype
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.loads(pickle.dumps(dtype, protocol)) is dtype


def test_a_dtype_stays_itself_in_another_process():
    script = "import pickle, sys; dtype = pickle.load(sys.stdin.buffer); import doppio; print(dtype is doppio.float32)"
    child = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(doppio.float32), capture_output=True)
    assert child.stdout == b"True\n"
