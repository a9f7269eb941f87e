import pytest
from tritonclient.utils import InferenceServerException

from tests.serving.harness import ROW, FakeModel


def test_requests_are_counted_by_model_and_outcome(serve):
    clients = serve(FakeModel("a"), FakeModel("b"))
    for _ in range(3):
        clients.infer("a", {"x": ROW})
    for model, x in [("b", ROW.T), ("c", ROW)]:
        with pytest.raises(InferenceServerException):
            clients.infer(model, {"x": x})

    def count(model, outcome):
        return clients.metric("doppio_requests_total", model=model, version="1", outcome=outcome)

    assert [count(model, outcome) for model in "ab" for outcome in ("success", "invalid_input")] == [3, 0, 0, 1]
    assert clients.metric("doppio_unrouted_requests_total") == 1


def test_each_success_is_timed_in_every_stage(serve):
    clients = serve(FakeModel())
    for _ in range(4):
        clients.infer("fake", {"x": ROW})
    sums = {}
    for stage in ("queue", "compute", "request"):
        name = f"doppio_{stage}_duration_seconds"
        assert clients.metric(f"{name}_count") == clients.metric(f"{name}_bucket", le="+Inf") == 4
        assert clients.metric(f"{name}_bucket", le="60.0") == 4
        sums[stage] = clients.metric(f"{name}_sum")
    assert 0 < sums["compute"] < sums["queue"] + sums["compute"] <= sums["request"]


def test_gauges_describe_the_model(serve):
    clients = serve(FakeModel(), workers=3)
    names = ("doppio_parameter_bytes", "doppio_workers", "doppio_queue_depth")
    assert [clients.metric(name, model="fake") for name in names] == [1234, 3, 0]
