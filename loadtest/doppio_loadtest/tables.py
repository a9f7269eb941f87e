"""The table of figures that the terminal and the report share."""

from collections.abc import Callable

from doppio_loadtest.results import PERCENTILES, Results, Step


def number(value: float | None) -> str:
    """To three significant digits or more, with no exponent."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def percentile_label(name: str) -> str:
    return f"p{PERCENTILES[name]:g}" if name in PERCENTILES else name


def figures(results: Results) -> tuple[list[str], list[list[str]]]:
    """The headings, and a row for each step."""

    def latency(name: str) -> Callable[[Step], str]:
        return lambda step: number(step.latency_ms.get(name))

    def split(part: str) -> Callable[[Step], str]:
        return lambda step: number((step.split_ms or {}).get(part))

    columns: dict[str, Callable[[Step], str]] = {
        "load": lambda step: str(step.load),
        "requests": lambda step: f"{step.requests:,}",
        "errors": lambda step: f"{step.errors:,}",
        "req/s": lambda step: number(step.throughput),
        **{f"{percentile_label(name)} ms": latency(name) for name in PERCENTILES},
    }
    if any(step.split_ms for step in results.steps):
        columns |= {f"{part} ms": split(part) for part in ("queue", "compute")}
    return list(columns), [[cell(step) for cell in columns.values()] for step in results.steps]


def setting(results: Results) -> str:
    server = f"{results.url} ({results.server_name})" if results.server_name else results.url
    processes = f"{results.processes} client process{'es' * (results.processes > 1)}"
    return f"{server}, {'streaming' if results.streaming else 'unary'}, {processes}"
