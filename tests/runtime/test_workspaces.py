"""What is shared, what belongs to a thread, and what belongs to one request."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import doppio
from doppio.formats.lowering import Lowerer
from tests import bundles
from tests.bundles import floats
from tests.corpus import BUNDLES, assert_all_match, bundle_cases


def on_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def on_threads_at_once(count, function):
    barrier = threading.Barrier(count)

    def work(number):
        barrier.wait()
        return function(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


@pytest.fixture
def drawing(tmp_path):
    """Gives a number that the global init net drew, and one that the extra init net drew."""
    global_init, extra_init, net = doppio.Net(), doppio.Net(), doppio.Net()
    global_init.GaussianFill([], "shared", shape=[4])
    extra_init.GaussianFill([], "private", shape=[4])
    net.Add(["x", "shared"], "from_global")
    net.Add(["x", "private"], "from_thread")
    outputs = ["from_global", "from_thread"]
    return bundles.export(tmp_path, net, ["x"], outputs, global_init_net=global_init, extra_init_net=extra_init)


def test_all_threads_see_one_draw_of_the_global_init_and_each_its_own_of_the_thread_init(drawing):
    predictor, zeros = doppio.load(drawing), {"x": np.zeros(4, np.float32)}
    runs = on_threads_at_once(6, lambda _: [predictor.run(zeros) for _ in range(3)])
    assert len({run["from_global"].tobytes() for thread in runs for run in thread}) == 1
    assert [len({run["from_thread"].tobytes() for run in thread}) for thread in runs] == [1] * 6
    assert len({thread[0]["from_thread"].tobytes() for thread in runs}) == 6


def test_the_global_init_net_runs_once_and_the_thread_init_net_once_on_each_thread(drawing, monkeypatch):
    ran, run_now = [], Lowerer.run_now

    def record(lowerer, scope):
        ran.append((lowerer.net.ops[-1].outputs[0], threading.get_ident()))
        run_now(lowerer, scope)

    monkeypatch.setattr(Lowerer, "run_now", record)
    predictor = doppio.load(drawing)
    assert ran == [("shared", threading.get_ident())]

    def work(_):
        for shape in ((4,), (2, 4), (4,)):  # two signatures
            predictor.run({"x": np.zeros(shape, np.float32)})
        return "private", threading.get_ident()

    threads = on_threads_at_once(4, work)
    assert sorted(ran[1:]) == sorted(threads)


def test_state_starts_afresh_on_each_thread_and_is_no_input():
    predictor, cases = doppio.load(BUNDLES / "thread_state"), bundle_cases("thread_state")
    assert [spec.name for spec in predictor.inputs] == ["data"]
    for thread in on_threads_at_once(4, lambda _: [predictor.run(inputs) for inputs, _ in cases]):
        for got, (_, want) in zip(thread, cases, strict=True):
            assert_all_match(got, want)
    with pytest.raises(doppio.Error, match="unknown input 'calls'"):
        predictor.run({**cases[0][0], "calls": np.array([7])})


def test_a_failed_run_leaves_the_state_as_it_was(tmp_path):
    extra_init, net = doppio.Net(), doppio.Net()
    extra_init.ConstantFill([], "sum", shape=[1], value=0.0)
    net.Add(["sum", "one"], "sum")
    net.Gather(["one", "index"], "found")
    parameters = {"one": np.ones(1, np.float32)}
    predictor = bundles.load(tmp_path, net, ["index"], ["sum", "found"], parameters, extra_init_net=extra_init)
    assert predictor.run({"index": [0]})["sum"] == 1
    with pytest.raises(doppio.Error, match="index 5"):
        predictor.run({"index": [5]})
    assert predictor.run({"index": [0]})["sum"] == 2


def test_state_may_grow_and_outlives_the_request_that_it_came_from(tmp_path):
    extra_init, net = doppio.Net(), doppio.Net()
    extra_init.ConstantFill([], "seen", shape=[0], value=0.0)
    extra_init.ConstantFill([], "last", shape=[0], value=0.0)
    net.Concat(["seen", "last"], ["seen", "sizes"], axis=0)
    net.Copy("x", "last")
    predictor = bundles.load(tmp_path, net, ["x"], ["seen"], extra_init_net=extra_init)
    x = np.zeros(2, np.float32)
    for number in (1, 2, 3):
        x[:] = number
        seen = predictor.run({"x": x})["seen"]
    assert seen.tolist() == [1, 1, 2, 2]


def test_a_written_parameter_is_copied_for_each_thread():
    with pytest.warns(UserWarning, match="parameter 'running_mean' is written to"):
        predictor = doppio.load(BUNDLES / "writes_parameter")
    inputs = {"data": floats(3, 5)}
    first, second = (predictor.run(inputs)["y"] for _ in range(2))
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(on_new_thread(lambda: predictor.run(inputs))["y"], first)


def test_an_input_that_the_extra_init_net_sets_is_optional_and_reverts():
    predictor = doppio.load(BUNDLES / "init_nets")
    assert [(spec.name, spec.optional) for spec in predictor.inputs] == [("data", True), ("thread_scale", True)]
    inputs, outputs = bundle_cases("init_nets")[1]
    assert not predictor.run({**inputs, "thread_scale": np.zeros(10, np.float32)})["y"].any()
    assert_all_match(predictor.run(inputs), outputs)
    assert_all_match(predictor.run({}), predictor.run({"data": np.ones((1, 5), np.float32)}))


def test_the_exporters_zero_fills_are_not_defaults():
    predictor = doppio.load(BUNDLES / "mlp")
    predictor.run(bundle_cases("mlp")[0][0])
    with pytest.raises(doppio.Error, match=r"input '.*' is missing"):
        predictor.run({})


def test_an_input_that_is_overwritten_in_place_is_an_input_and_the_callers_array_is_untouched(tmp_path):
    net = doppio.Net()
    net.Relu("x", "x")
    x = np.array([-1, 2], np.float32)
    assert bundles.load(tmp_path, net, ["x"], ["x"]).run({"x": x})["x"].tolist() == [0, 2]
    assert x.tolist() == [-1, 2]


def test_outputs_belong_to_the_caller(tmp_path):
    net = doppio.Net()
    net.Copy("x", "same")
    net.Alias("w", "weights")
    net.Add(["x", "w"], "sum")
    predictor = bundles.load(tmp_path, net, ["x"], ["same", "weights", "sum"], {"w": np.ones(2, np.float32)})
    x = np.ones(2, np.float32)
    first = predictor.run({"x": x})
    first["same"][:] = first["weights"][:] = 9
    second = predictor.run({"x": 2 * x})
    assert [x.tolist(), first["sum"].tolist(), second["weights"].tolist()] == [[1, 1], [2, 2], [1, 1]]


def test_threads_that_run_at_once_never_see_one_anothers_values():
    predictor = doppio.load(BUNDLES / "resnet_tiny")
    requests = [{"data": floats(1 + number % 3, 3, 16, 16, seed=number)} for number in range(8)]
    alone = [predictor.run(request)["logits"] for request in requests]
    together = on_threads_at_once(8, lambda number: [predictor.run(requests[number])["logits"] for _ in range(30)])
    for want, runs in zip(alone, together, strict=True):
        assert all(np.array_equal(got, want) for got in runs)


def test_a_workspace_ends_with_its_thread_and_a_model_with_its_predictor(monkeypatch):
    sessions = []

    class Watched(doppio._native.Session):
        def __init__(self, runner):
            super().__init__(runner)
            sessions.append(weakref.ref(self))

    monkeypatch.setattr(doppio._native, "Session", Watched)
    predictor, inputs = doppio.load(BUNDLES / "mlp"), bundle_cases("mlp")[0][0]
    predictor.run(inputs)
    thread = threading.Thread(target=predictor.run, args=[inputs])
    thread.start()
    thread.join()
    assert [session() is not None for session in sessions] == [True, False]
    plan = weakref.ref(predictor._model.plan)
    del predictor, thread
    gc.collect()
    assert (sessions[0](), plan()) == (None, None)


def test_other_threads_run_python_during_a_run(tmp_path):
    """The run spins until it reads a flag that this thread clears, which it could not do under a held GIL."""
    body, test, net = doppio.Net(), doppio.Net(), doppio.Net()
    body.FC(["h", "w", "b"], "h")
    body.Add(["count", "one"], "count")
    test.Copy("flag", "go")
    net.ConstantFill([], "count", shape=[1], value=0.0)
    net.Copy("x", "h")
    net.While("go", ["h", "count"], loop_net=body, cond_net=test)
    parameters = {"w": np.eye(256, dtype=np.float32), "b": np.zeros(256, np.float32), "one": np.ones(1, np.float32)}
    predictor = bundles.load(tmp_path, net, ["x", "flag"], ["h", "count"], parameters)
    flag = np.ones(1, bool)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(predictor.run, {"x": floats(64, 256), "flag": ~flag}).result()
        running = pool.submit(predictor.run, {"x": floats(64, 256), "flag": flag})
        threading.Event().wait(0.2)
        flag[0] = False
        assert running.result()["count"] > 0
