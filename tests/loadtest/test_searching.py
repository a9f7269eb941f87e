import pytest

from doppio_loadtest.pacing import Load
from doppio_loadtest.searching import keeps_up, search
from tests.loadtest.simulation import Simulation


def measuring(**options):
    return lambda load: Simulation(**options).run(load)


@pytest.mark.parametrize("start", [3, 100, 900])
def test_it_brackets_the_highest_rate_from_either_side(start):
    steps, found = search(measuring(service_secs=0.005), start, p99_ms=30, max_error_rate=0)
    above = steps[steps.index(found) + 1]
    assert found.p99_ms <= 30 < above.p99_ms
    assert 100 < found.load.rate < above.load.rate <= 1.05 * found.load.rate < 200


def test_a_growing_backlog_fails_even_under_a_generous_p99():
    _, found = search(measuring(service_secs=0.01), 50, p99_ms=60_000, max_error_rate=0)
    assert 95 < found.load.rate < 120


def test_errors_fail_a_rate_unless_they_are_allowed():
    flaky = measuring(service_secs=0.01, refuses=lambda number: number % 20 == 1)
    assert search(flaky, 20, p99_ms=100, max_error_rate=0)[1] is None
    assert search(flaky, 20, p99_ms=100, max_error_rate=0.1)[1].load.rate > 40


def test_timeouts_do_not_keep_a_p99_even_if_errors_are_allowed():
    step = Simulation(stall=(4, 6), timeout_secs=0.1).run(Load(rate=100))
    assert step.p99_ms < 200
    assert step.error_rate < 0.5
    assert not keeps_up(step, p99_ms=200, max_error_rate=0.5)


def test_it_gives_up_on_a_p99_below_the_time_of_one_request():
    steps, found = search(measuring(service_secs=0.01), 16, p99_ms=5, max_error_rate=0)
    assert ([step.load.rate for step in steps], found) == ([0.5, 1, 2, 4, 8, 16], None)
