import subprocess
import sys
import warnings
from importlib import metadata

import pytest

from doppio._errors import InvalidInput
from doppio.cli import main


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def test_the_package_runs_as_a_module_and_prints_its_version():
    assert python("-m", "doppio", "--version") == f"doppio {metadata.version('doppio')}\n"


def test_importing_the_command_line_leaves_grpc_alone():
    assert python("-c", "import sys, doppio.cli.main; print('grpc' in sys.modules)") == "False\n"


def test_warnings_and_errors_are_one_line_each(monkeypatch, capsys):
    def command(**_):
        warnings.warn("mind\nthe gap", stacklevel=1)
        raise InvalidInput("expected this,\ngot that")

    monkeypatch.setattr(main, "app", command)
    with pytest.raises(SystemExit) as stopped:
        main.main()
    assert stopped.value.code == 1
    assert capsys.readouterr() == ("", "doppio: warning: mind the gap\ndoppio: error: expected this,\\ngot that\n")
