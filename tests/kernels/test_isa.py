import os
import subprocess
import sys

import pytest

from doppio import _native
from doppio._errors import Error

REPORT = """
from doppio import _errors, _native
try:
    print(_native.active_isa())
except _errors.Error as error:
    print("refused:", error)
"""


def isa_under(variable):
    environment = os.environ | {"DOPPIO_ISA": variable}
    return subprocess.check_output([sys.executable, "-c", REPORT], env=environment, text=True).strip()


def test_the_fastest_instruction_set_is_the_default():
    assert isa_under("") == _native.supported_isas()[-1]


def test_the_environment_forces_an_instruction_set():
    assert isa_under("baseline") == "baseline"


def test_an_unknown_instruction_set_in_the_environment_is_an_error_after_import():
    assert isa_under("mmx") == (
        "refused: the instruction set in DOPPIO_ISA must be one that this CPU supports "
        f"({', '.join(_native.supported_isas())}), got 'mmx'"
    )


def test_an_instruction_set_that_the_cpu_lacks_is_refused_and_changes_nothing(isa):
    lacking = "avx2" if "neon" in _native.supported_isas() else "neon"
    with pytest.raises(Error, match=f"got '{lacking}'"):
        _native.select_isa(lacking)
    assert _native.active_isa() == isa
