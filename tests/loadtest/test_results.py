import dataclasses
import json
import re
from array import array
from xml.etree import ElementTree

import pytest

from doppio_loadtest import charts, display, report
from doppio_loadtest.clients import Outcome
from doppio_loadtest.pacing import Load, Tally
from doppio_loadtest.results import Results, Step, Thresholds
from doppio_loadtest.target import ServerCounts
from tests.loadtest.simulation import Simulation

SVG = "{http://www.w3.org/2000/svg}"


def results_of(*steps, model="m", **options):
    return Results("127.0.0.1:1", model, "fake", False, 1, {"x": "float32 [1]"}, 0, list(steps), **options)


def closed(concurrency, **options):
    return Simulation(service_secs=0.01).run(Load(concurrency=concurrency), **options)


def test_percentiles_are_exact_over_all_the_processes():
    halves = [array("f", [ms / 1e3 for ms in range(first, 1001, 2)]) for first in (1, 2)]
    outcomes = [Outcome(Tally(successes=500, latencies=half, sending_secs=2), 0) for half in halves]
    step = Step.of(Load(rate=500), outcomes, None)
    wanted = {"p50": 500, "p90": 900, "p99": 990, "p999": 999, "min": 1, "mean": 500.5, "max": 1000}
    assert step.latency_ms == pytest.approx(wanted)
    assert (step.requests, step.throughput) == (1000, 500)


def test_probes_are_owned_up_to_since_the_server_counts_them():
    results = results_of(closed(1))
    assert results.remarks == []
    (remark,) = dataclasses.replace(results, probes=3).remarks
    assert "also saw 3 probes" in remark


def test_a_busy_client_is_warned_of():
    assert results_of(closed(1, busy=0.5)).warnings() == []
    (warning,) = results_of(closed(1, busy=0.97)).warnings()
    assert "the client, not the server, may be the limit: a client process was busy 97%" in warning


def test_a_p99_of_too_few_requests_is_remarked_on():
    (remark,) = results_of(closed(1, duration_secs=0.5), closed(2)).remarks
    assert remark.startswith("At 1 in flight there were under 100 requests")


def test_the_servers_counts_split_the_latency_and_are_compared_with_ours():
    count = closed(2).requests
    step = closed(2, server=ServerCounts(count, queue_ns=count * 9_000_000, compute_ns=count * 10_000_000))
    assert step.split_ms == pytest.approx({"queue": 9, "compute": 10, "other": 1}, abs=0.02)
    assert list(step.warnings()) == []
    assert list(closed(2, server=ServerCounts(7)).warnings()) == [
        f"the server counted 7 successes, and the client {count:,}"
    ]
    assert closed(2, server=ServerCounts(5) - ServerCounts(9)).server is None


@pytest.mark.parametrize(
    ("thresholds", "failures"),
    [
        (Thresholds(), []),
        (Thresholds(41, 0.11, 99), []),
        (Thresholds(max_p99_ms=39), ["at 4 in flight, p99 is 40.00 ms, over 39"]),
        (Thresholds(max_error_rate=0), ["at 1 in flight, the error rate is 0.1, over 0"]),
        (Thresholds(min_throughput=101), ["the throughput is 100.0/s, under 101"]),
    ],
)
def test_thresholds_decide_the_verdict(thresholds, failures):
    flaky = Simulation(service_secs=0.02, refuses=lambda number: number % 10 == 1).run(Load(concurrency=1), 90)
    assert results_of(flaky, closed(4), thresholds=thresholds).failures() == failures


def test_a_timeout_below_the_limit_does_not_let_a_stalled_server_pass():
    def failures(stall):
        step = Simulation(stall=stall, timeout_secs=0.1).run(Load(rate=100))
        assert step.errors > 0
        return results_of(step, thresholds=Thresholds(max_p99_ms=200)).failures()

    assert failures((4, 6)) == ["at 100/s, p99 is unknown: over 1% of the requests timed out or were never sent"]
    assert failures((4, 4.15)) == []


def test_a_search_is_judged_by_the_rate_that_it_found():
    good, bad = (Simulation(service_secs=0.01).run(Load(rate=rate)) for rate in (20, 200))
    results = results_of(good, bad, search_p99_ms=50, found=good, thresholds=Thresholds(max_p99_ms=50))
    figures = results.to_json()
    assert (figures["failures"], figures["requests"]) == ([], good.requests)
    assert figures["search"] == {"p99_ms": 50, "rate": 20}
    assert results_of(bad, search_p99_ms=50).failures() == ["no rate that was tried keeps p99 within 50 ms"]


def test_a_test_with_no_success_fails_and_still_has_every_output(capsys):
    results = results_of(Simulation(refuses=lambda _: True).run(Load(rate=10)))
    assert json.loads(json.dumps(results.to_json(), allow_nan=False))["latency_ms"]["p99"] is None
    assert results_of(Simulation(refuses=lambda _: True).run(Load(rate=5))).remarks == []
    assert "Failed: no request succeeded." in report.render(results)
    display.show_results(results)
    assert capsys.readouterr().err.splitlines()[-1] == "doppio-loadtest: failed: no request succeeded"


def test_the_plot_puts_each_step_where_the_axes_say():
    slow = Simulation(service_secs=0.05).run(Load(concurrency=1))
    chart = ElementTree.fromstring(charts.latency_against_throughput(results_of(slow, closed(2))))
    labels = [(text.text, text.get("text-anchor"), text) for text in chart.iter(f"{SVG}text")]
    across = {label: float(text.get("x")) for label, anchor, text in labels if anchor == "middle"}
    up = {label: float(text.get("y")) - 4 for label, anchor, text in labels if anchor == "end"}
    marks = [float(mark.get(name)) for mark in chart.iter(f"{SVG}circle") for name in ("cx", "cy")]
    assert marks == pytest.approx([across["20"], up["50"], across["100"], up["20"]] * 4, abs=0.2)


def test_the_report_stands_alone_and_escapes_what_it_is_given():
    steps = [closed(count, duration_secs=1, server=ServerCounts(100, queue_ns=10**8)) for count in range(1, 12)]
    page = report.render(results_of(*steps, model='<script src="x">'))
    assert "<script" not in page
    assert re.findall(r'(?:src|href)="([^"]*)"|url\(|@import', page) == ["data:,"]
    assert len([ElementTree.fromstring(svg) for svg in re.findall("<svg.*?</svg>", page, re.DOTALL)]) == 3
    assert page.count("<title>queue: 1.00 ms</title>") == 11
    assert "gave no statistics" in report.render(results_of(closed(1)))
