"""The `doppio-loadtest` command."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

# Before gRPC loads, or it logs failures that are reported anyway.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import typer

from doppio_loadtest import charts, display, options, report, samples
from doppio_loadtest.clients import Clients
from doppio_loadtest.errors import LoadTestError, naming_file
from doppio_loadtest.measuring import Meter
from doppio_loadtest.protocol import Endpoint
from doppio_loadtest.results import Results, Thresholds
from doppio_loadtest.searching import search
from doppio_loadtest.target import Target

_INTERRUPTED = 130

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _panel(title: str) -> Callable[..., Any]:
    def option(metavar: str | None, text: str, *names: str, **limits: Any) -> Any:
        return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=title, **limits)

    return option


_server, _load, _inputs, _output, _limits = map(_panel, ["Server", "Load", "Inputs", "Output", "Thresholds"])


@app.command(no_args_is_help=True)
def load_test(
    url: Annotated[str, _server("HOST:PORT", "The server's gRPC address.")],
    model: Annotated[str, _server("NAME", "The model to load.")],
    model_version: Annotated[str, _server("N", "Its version; the server's choice by default.")] = "",
    streaming: Annotated[bool, _server(None, "Send on a stream, one for each process.", "--streaming")] = False,
    tls: Annotated[bool, _server(None, "Use TLS. The next three imply it.", "--tls")] = False,
    ca_file: Annotated[Path | None, _server("FILE", "The authorities to trust, in PEM.")] = None,
    cert_file: Annotated[Path | None, _server("FILE", "The client's certificate, for mutual TLS.")] = None,
    key_file: Annotated[Path | None, _server("FILE", "Its private key.")] = None,
    token_file: Annotated[Path | None, _server("FILE", "A bearer token to send.")] = None,
    header: Annotated[list[str] | None, _server("NAME:VALUE", "Metadata to send. Repeatable.")] = None,
    concurrency: Annotated[str | None, _load("N[,N...]", "Closed loop: requests kept in flight.")] = None,
    rate: Annotated[str | None, _load("R[,R...]", "Open loop: Poisson arrivals a second.")] = None,
    search_p99: Annotated[float | None, _load("MS", "Find the highest rate that keeps this p99.")] = None,
    duration: Annotated[float, _load("S", "How long to send each load.")] = 10,
    warmup: Annotated[float, _load("S", "How long to send it first, uncounted.")] = 0,
    timeout: Annotated[float, _load("S", "How long to wait for an answer.")] = 30,
    processes: Annotated[int, _load("N", "Client processes that share the load.", min=1, max=256)] = 1,
    seed: Annotated[int, _load("N", "For the arrivals and the generated inputs.", min=0)] = 0,
    batch: Annotated[int | None, _inputs("N", "Rows in a generated request; 1 by default.", min=1)] = None,
    shape: Annotated[list[str] | None, _inputs("NAME:D,D...", "The whole shape of an input. Repeatable.")] = None,
    inputs: Annotated[list[Path] | None, _inputs("FILE.npz", "A request's arrays. Repeatable.", "--input")] = None,
    expect: Annotated[list[Path] | None, _inputs("FILE.npz", "The right outputs, once for each --input.")] = None,
    rtol: Annotated[float, _inputs("X", "The relative tolerance of floats.")] = 1e-4,
    atol: Annotated[float, _inputs("X", "The absolute tolerance of floats.")] = 1e-5,
    json_file: Annotated[Path | None, _output("FILE", "Write the figures as JSON.", "--json")] = None,
    report_file: Annotated[Path | None, _output("FILE.html", "Write a report with charts.", "--report")] = None,
    plot_file: Annotated[Path | None, _output("FILE.svg", "Write latency against throughput.", "--plot")] = None,
    max_p99: Annotated[float | None, _limits("MS", "Fail if p99 is higher at any load.")] = None,
    max_error_rate: Annotated[float | None, _limits("0..1", "Fail if more requests fail.", max=1)] = None,
    min_throughput: Annotated[float | None, _limits("R", "Fail if the best throughput is lower.")] = None,
) -> None:
    """Measures the latency and throughput of a model on any Open Inference Protocol server, over gRPC."""
    options.check_amounts(zero_allowed=False, duration=duration, timeout=timeout, search_p99=search_p99)
    options.check_amounts(zero_allowed=True, warmup=warmup, rtol=rtol, atol=atol, max_p99=max_p99)
    options.check_amounts(zero_allowed=True, max_error_rate=max_error_rate, min_throughput=min_throughput)
    options.check_writable(json_file, report_file, plot_file)
    if inputs and (batch or shape):
        raise LoadTestError("--batch and --shape are for generated inputs, and cannot go with --input")
    loads = options.loads(concurrency, rate, search_p99 is not None, processes)
    shapes = options.shapes(shape or [])
    security = options.tls(tls, ca_file, cert_file, key_file), options.headers(header or [], token_file)
    endpoint = Endpoint(url, *security, timeout)

    with endpoint.open_channel() as channel:
        target = Target(endpoint, channel, model, model_version)
        if inputs or expect:
            workload = samples.from_files(target, inputs or [], expect or [], rtol, atol)
        else:
            workload = samples.generated(target, batch, shapes, seed)
        with Clients(endpoint, workload.samples, streaming, processes, seed) as clients:
            measure = Meter(target, clients, warmup, duration).measure
            if search_p99 is None:
                steps, found = list(filter(None, map(measure, loads))), None
            else:
                steps, found = search(measure, loads[0].rate or 0, search_p99, max_error_rate or 0)
    if not steps:
        raise typer.Exit(_INTERRUPTED)

    results = Results(
        url=url,
        model=model,
        server_name=target.server_name,
        streaming=streaming,
        processes=processes,
        inputs=workload.inputs,
        probes=target.probes,
        steps=steps,
        notes=workload.notes + ["The test was interrupted."] * clients.interrupted,
        thresholds=Thresholds(max_p99, max_error_rate, min_throughput),
        search_p99_ms=search_p99,
        found=found,
    )
    try:
        _write(json_file, json.dumps(results.to_json(), indent=2) + "\n")
        _write(report_file, report.render(results))
        _write(plot_file, charts.latency_against_throughput(results))
    finally:
        display.show_results(results)
    raise typer.Exit(_INTERRUPTED if clients.interrupted else 1 if results.failures() else 0)


def _write(path: Path | None, text: str) -> None:
    if path:
        with naming_file("write", path):
            path.write_text(text, "utf-8")


def main() -> None:
    try:
        app(prog_name="doppio-loadtest")
    except LoadTestError as error:
        display.report("error", error)
        sys.exit(1)
