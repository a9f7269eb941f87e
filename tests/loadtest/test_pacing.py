import numpy as np
import pytest
from scipy import stats

from doppio_loadtest import pacing
from doppio_loadtest.pacing import Load
from doppio_loadtest.protocol import Failure
from tests.loadtest.simulation import Simulation


def test_a_closed_loop_keeps_its_number_in_flight_and_obeys_littles_law():
    server = Simulation(service_secs=0.01)
    step = server.run(Load(concurrency=4))
    assert server.most_in_flight == 4
    assert step.requests == len(server.sent_at)
    assert step.throughput == pytest.approx(100)
    assert step.latency_ms["p50"] == pytest.approx(40)


def test_an_open_loop_sends_poisson_arrivals_at_its_rate():
    server = Simulation(service_secs=1e-4)
    step = server.run(Load(rate=500))
    assert step.requests == len(server.sent_at) == 5000
    assert stats.kstest(server.sent_at, stats.uniform(scale=10).cdf).pvalue > 0.01
    assert stats.kstest(np.diff(server.sent_at), stats.expon(scale=1 / 500).cdf).pvalue > 0.01
    assert list(step.warnings()) == []


def test_a_stall_shows_in_the_tail_of_an_open_loop_though_a_closed_loop_misses_it():
    healthy, stalled = Simulation(), Simulation(stall=(4, 5))
    assert healthy.run(Load(rate=100)).p99_ms < 5
    assert 850 < stalled.run(Load(rate=100)).p99_ms < 1000
    assert stalled.sent_at == healthy.sent_at
    assert Simulation(stall=(4, 5)).run(Load(concurrency=1)).p99_ms == pytest.approx(1)


def test_requests_that_are_unanswered_at_the_end_are_waited_for_and_counted():
    server = Simulation(stall=(9, 20))
    step = server.run(Load(rate=100))
    assert step.requests == len(server.sent_at)
    assert step.p99_ms > 10_000
    assert step.throughput == pytest.approx(step.requests / 20.1, rel=0.01)


def test_overload_reports_what_the_server_did_and_not_what_was_offered():
    assert Simulation(service_secs=0.01).run(Load(rate=300)).throughput == pytest.approx(100, rel=0.01)


def test_a_timeout_is_an_error_that_stays_in_the_tail():
    server = Simulation(stall=(8, 1000), timeout_secs=3)
    step = server.run(Load(rate=100))
    assert step.errors_by_kind == {"DEADLINE_EXCEEDED": sum(at >= 8 for at in server.sent_at)}
    assert step.latency_ms["p90"] == pytest.approx(3000)


def test_quick_refusals_do_not_flatter_the_latency():
    step = Simulation(service_secs=0.01, refuses=lambda number: number % 4 != 0).run(Load(concurrency=1))
    assert step.errors == 3 * step.requests
    assert step.latency_ms["min"] == pytest.approx(10)


def test_a_stall_shows_in_the_tail_though_the_server_then_drops_its_backlog():
    class Dropping(Simulation):
        def send(self, request, on_answer):
            if 4 <= self.time < 5:
                return self.at(5, lambda: on_answer(Failure("UNAVAILABLE", "dropped")))
            return super().send(request, on_answer)

    step = Dropping().run(Load(rate=100))
    assert step.errors == pytest.approx(100, rel=0.3)
    assert step.latency_ms["p50"] == pytest.approx(1)
    assert 850 < step.p99_ms <= step.latency_ms["max"] <= 1000


def test_a_closed_loop_survives_any_number_of_answers_that_come_at_once():
    step = Simulation(send_secs=0.001, refuses=lambda _: True).run(Load(concurrency=2), busy=1)
    assert (step.requests, step.latency_ms, step.client_limit) == (0, {}, None)
    assert step.errors == pytest.approx(10_000, abs=3)


def test_a_slow_client_is_named_and_its_delay_counts_as_latency():
    step = Simulation(service_secs=1e-4, send_secs=0.01).run(Load(rate=200))
    assert step.requests == pytest.approx(1100, abs=3)
    assert step.requests + step.unsent == Simulation().run(Load(rate=200)).requests
    assert step.p99_ms > 4000
    assert "the client, not the server" in next(step.warnings())


def test_a_server_that_holds_every_slot_is_not_blamed_on_the_client(monkeypatch):
    monkeypatch.setattr(pacing, "MAX_IN_FLIGHT", 10)
    server = Simulation(stall=(4, 6))
    step = server.run(Load(rate=100))
    assert server.most_in_flight == 10
    assert step.latency_ms["p90"] > 900
    assert (step.unsent, step.client_limit) == (0, None)


@pytest.mark.parametrize("load", [Load(concurrency=2), Load(rate=50)], ids=str)
def test_stopping_early_gives_the_figures_so_far(load):
    server = Simulation(service_secs=0.01)
    step = server.run(load, duration_secs=3600, stop_at=10)
    assert step.duration_secs == 10
    assert max(server.sent_at) <= 10
    assert step.requests == len(server.sent_at)
    assert step.throughput == pytest.approx(load.rate or 100, rel=0.15)


def test_the_shares_of_the_processes_add_up():
    assert [Load(concurrency=5).share(index, 3).concurrency for index in range(3)] == [2, 2, 1]
    assert [Load(concurrency=1).share(index, 2).concurrency for index in range(2)] == [1, 0]
    assert Load(rate=90).share(2, 3) == Load(rate=30)
    assert Simulation().run(Load(concurrency=0)).requests == 0
