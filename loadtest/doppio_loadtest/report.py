"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from html import escape

from doppio_loadtest import charts, tables
from doppio_loadtest.results import Results

_STYLE = """
:root { color-scheme: light dark; --muted: #59636e; --line: #818b9840; }
@media (prefers-color-scheme: dark) { :root { --muted: #9198a1; } }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 760px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; }
.muted, th, dt { color: var(--muted); }
.muted { margin-top: 0; }
dl { display: flex; flex-wrap: wrap; gap: .75rem; }
dl div { flex: 1 1 8rem; border: 1px solid var(--line); border-radius: 8px; padding: .6rem .9rem; }
dd { margin: 0; font-size: 1.5rem; font-weight: 600; white-space: nowrap; }
.failed, .warning, .found { border-left: 4px solid; padding: .4rem .8rem; margin: .5rem 0; overflow-wrap: anywhere; }
.failed { border-color: #d1495b; background: #d1495b1a; }
.warning { border-color: #e08a1e; background: #e08a1e1a; }
.found { border-color: #1f9e78; background: #1f9e781a; }
svg { max-width: 100%; height: auto; }
.scrolls { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: right; padding: .3rem .5rem; border-bottom: 1px solid var(--line); white-space: nowrap; }
th { font-weight: 500; font-size: .85rem; }
th:first-child, td:first-child { text-align: left; }
"""


def render(results: Results) -> str:
    best = results.headline
    title = f"Load test of {results.model}"
    loop = (
        "Closed loop: each answer releases the next request, so a stall of the server barely shows in the tail."
        if best.load.rate is None
        else "Open loop with Poisson arrivals: latency counts from the time each request was due."
    )
    tiles = {
        "requests a second": tables.number(best.throughput),
        **{f"{name} latency": f"{tables.number(best.latency_ms.get(name))} ms" for name in ("p50", "p99")},
        "errors": f"{best.errors:,}",
    }
    split = charts.where_time_goes(results)
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n<link rel="icon" href="data:,">',
        _tag("title", title),
        f"<style>{_STYLE}</style>",
        _tag("h1", title),
        _tag("p", f"{tables.setting(results)}, {best.duration_secs:.3g} s at each load", "muted"),
        *(_tag("p", f"Failed: {failure}.", "failed") for failure in results.failures()),
        _tag("p", results.conclusion, "found") if results.conclusion else "",
        _tag("h2", f"At {best.load}"),
        f"<dl>{''.join(f'<div>{_pair(name, value)}</div>' for name, value in tiles.items())}</dl>",
        _tag("h2", "Latency against throughput"),
        _tag("p", loop, "muted"),
        charts.latency_against_throughput(results),
        _table(*tables.figures(results)),
        *(_tag("p", f"{warning[0].upper()}{warning[1:]}", "warning") for warning in results.warnings()),
        *(_tag("p", remark, "warning") for remark in results.remarks),
        _tag("h2", "Where the time goes"),
        split or _tag("p", "The server gave no statistics, so queue and compute time are not known.", "muted"),
        _tag("h2", "Latency by percentile"),
        charts.latency_by_percentile(results),
        _tag("h2", "Inputs"),
        _table(["name", "type and shape"], results.inputs.items()),
        "</html>\n",
    ]
    return "\n".join(filter(None, parts))


def _tag(name: str, text: str, style: str = "") -> str:
    attributes = f' class="{style}"' if style else ""
    return f"<{name}{attributes}>{escape(text)}</{name}>"


def _pair(name: str, value: str) -> str:
    return _tag("dt", name) + _tag("dd", value)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[_tag("th", each) for each in headings], *([_tag("td", each) for each in row] for row in rows)]
    return (
        '<div class="scrolls"><table>\n' + "".join(f"<tr>{''.join(line)}</tr>\n" for line in lines) + "</table></div>"
    )
