"""A predictor in a process that forks, is interrupted, or exits while other threads run it."""

import subprocess
import sys
import textwrap

import pytest

import doppio
from doppio.runtime import plans
from tests import bundles
from tests.bundles import floats

_PRELUDE = "import os, signal, sys, threading, doppio, numpy as np\n"


def assert_exits_cleanly(script, path):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", _PRELUDE + textwrap.dedent(script), path]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.fixture
def dense(tmp_path):
    net = doppio.Net()
    net.FC(["x", "w", "b"], "y")
    return bundles.export(tmp_path, net, ["x"], ["y"], {"w": floats(256, 256), "b": floats(256)})


def test_the_interpreter_exits_while_daemon_threads_are_in_python_steps(tmp_path):
    net = doppio.Net()
    net.StringPrefix("text", "prefix")
    script = """
        predictor, running = doppio.load(sys.argv[1]), threading.Barrier(5)
        inputs = {"text": np.array([b"words"] * 20_000, object)}

        def run_forever():
            predictor.run(inputs)
            running.wait()
            while True:
                predictor.run(inputs)

        for _ in range(4):
            threading.Thread(target=run_forever, daemon=True).start()
        running.wait()
        predictor.run(inputs)
    """
    assert_exits_cleanly(script, bundles.export(tmp_path, net, ["text"], ["prefix"]))


def test_a_forked_process_runs_and_frees_a_predictor_that_has_helper_threads(dense):
    script = """
        predictor, inputs = doppio.load(sys.argv[1], threads=3), {"x": np.ones((256, 256), np.float32)}
        want = predictor.run(inputs)["y"]
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        signal.alarm(60)
        assert np.array_equal(predictor.run(inputs)["y"], want)
        threading.Thread(target=threading.Event().wait, daemon=True).start()  # takes over a lost helper's stack
        del predictor
    """
    assert_exits_cleanly(script, dense)


def test_a_process_that_is_forked_during_a_compilation_can_compile(dense):
    script = """
        from doppio.runtime import plans

        predictor, inputs = doppio.load(sys.argv[1]), {"x": np.ones((1, 16, 16), np.float32)}
        compiling, compile_plan = threading.Event(), plans.compile_plan
        plans.compile_plan = lambda *_: compiling.set() or threading.Event().wait()
        threading.Thread(target=predictor.run, args=[inputs], daemon=True).start()
        compiling.wait()
        plans.compile_plan = compile_plan
        if os.fork():
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
        signal.alarm(60)
        os._exit(predictor.run(inputs)["y"].shape != (1, 256))
    """
    assert_exits_cleanly(script, dense)


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, SystemExit])
def test_an_interruption_inside_a_run_is_not_turned_into_a_failure(dense, monkeypatch, interruption):
    def interrupt(*_):
        raise interruption

    predictor, inputs = doppio.load(dense), {"x": floats(1, 16, 16)}
    with monkeypatch.context() as patch:
        patch.setattr(plans, "compile_plan", interrupt)
        with pytest.raises(interruption):
            predictor.run(inputs)
    assert predictor.run(inputs)["y"].shape == (1, 256)
