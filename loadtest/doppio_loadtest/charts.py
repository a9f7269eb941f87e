"""Charts as SVG, which need no script, font or other file, and follow the reader's light or dark theme."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from doppio_loadtest import tables
from doppio_loadtest.results import PERCENTILES, Results

_WIDTH, _HEIGHT = 720, 360
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 696, 44, 312
_COLORS = ("#2a7fd4", "#1f9e78", "#e08a1e", "#d1495b", "#8c62c9", "#7d8590", "#b5862f", "#d669b2")
_MAX_CURVES = len(_COLORS)
_STYLE = (
    "svg.chart{font:13px system-ui,sans-serif}.chart text{fill:#59636e}.chart .grid{stroke:#818b98;opacity:.25}"
    "@media(prefers-color-scheme:dark){.chart text{fill:#9198a1}}"
)


class Point(NamedTuple):
    x: float
    y: float
    tooltip: str = ""  # a point without one gets no mark


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: dict[float, str]  # ascending; the first and last are its ends
    logarithmic: bool = False

    def place(self, value: float, start: float, end: float) -> float:
        scale = math.log if self.logarithmic else float
        low, high = scale(min(self.ticks)), scale(max(self.ticks))
        return round(start + (end - start) * (scale(max(value, min(self.ticks))) - low) / (high - low), 1)


def _round_numbers(low: float, high: float, digits: Sequence[int] = (1, 2, 5)) -> list[float]:
    """From the last that is at most `low` to the first that is above `high`."""
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 2)
    numbers = [float(f"{digit}e{power}") for power in powers for digit in digits]
    first, last = max(each for each in numbers if each <= low), min(each for each in numbers if each > high)
    return [each for each in numbers if first <= each <= last]


def _labelled(ticks: Iterable[float]) -> dict[float, str]:
    return {tick: f"{tick:,.10g}" for tick in ticks}


def linear_axis(title: str, values: Iterable[float]) -> Axis:
    most = max(values, default=0) or 1
    step = _round_numbers(most / 7, most / 7)[-1]
    return Axis(title, _labelled(step * count for count in range(math.ceil(most / step) + 1)))


def logarithmic_axis(title: str, values: Iterable[float]) -> Axis:
    positive = [max(value, 1e-3) for value in values] or [1]
    low, high = min(positive), max(positive)
    return Axis(title, _labelled(_round_numbers(low, high, (1, 2, 5) if high < 1000 * low else (1,))), True)


def _text(x: float, y: float, content: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{extra}>{escape(content)}</text>'


def _svg(title: str, height: float, names: Iterable[str], parts: Iterable[str]) -> str:
    legend, x, y = [], _LEFT, 8
    for name, color in zip(names, _COLORS, strict=False):
        if x + 7 * len(name) > _RIGHT:
            x, y = _LEFT, y + 16
        legend += [f'<rect x="{x}" y="{y}" width="10" height="10" rx="2" fill="{color}"/>']
        legend += [_text(x + 15, y + 10, name, "start")]
        x += 36 + 7 * len(name)
    size = f'viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" class="chart" {size} role="img" aria-label="{escape(title)}">'
    return "\n".join([opening, f"<style>{_STYLE}</style>", *legend, *parts, "</svg>\n"])


def _horizontal(axis: Axis, left: float, bottom: float) -> list[str]:
    parts = [_text((left + _RIGHT) / 2, bottom + 40, axis.title)]
    for tick, label in axis.ticks.items():
        x = axis.place(tick, left, _RIGHT)
        parts += [f'<path class="grid" d="M{x} {_TOP}V{bottom}"/>', _text(x, bottom + 18, label)]
    return parts


def line_chart(title: str, across: Axis, up: Axis, series: dict[str, list[Point]]) -> str:
    parts = _horizontal(across, _LEFT, _BOTTOM)
    parts.append(_text(-(_TOP + _BOTTOM) / 2, 14, up.title, extra=' transform="rotate(-90)"'))
    for tick, label in up.ticks.items():
        y = up.place(tick, _BOTTOM, _TOP)
        parts += [f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>', _text(_LEFT - 8, y + 4, label, "end")]
    for points, color in zip(series.values(), _COLORS, strict=False):
        placed = [Point(across.place(x, _LEFT, _RIGHT), up.place(y, _BOTTOM, _TOP), tip) for x, y, tip in points]
        path = " ".join(f"{x},{y}" for x, y, _ in placed)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="2"/>')
        parts += [
            f'<circle cx="{x}" cy="{y}" r="4" fill="{color}"><title>{escape(tip)}</title></circle>'
            for x, y, tip in placed
            if tip
        ]
    return _svg(title, _HEIGHT, series, parts)


def latency_against_throughput(results: Results) -> str:
    steps = [step for step in results.steps if step.latency_ms]
    series = {}
    for name in PERCENTILES:
        label, points = tables.percentile_label(name), []
        for step in steps:
            rate, latency = step.throughput, step.latency_ms[name]
            tooltip = f"{step.load}: {label} {tables.number(latency)} ms at {tables.number(rate)} requests a second"
            points.append(Point(rate, latency, tooltip))
        series[label] = points
    across = linear_axis("throughput (requests a second)", (step.throughput for step in steps))
    up = logarithmic_axis("latency (ms)", (point.y for points in series.values() for point in points))
    return line_chart(f"Latency against throughput of {results.model}", across, up, series)


def latency_by_percentile(results: Results) -> str:
    steps = [step for step in results.steps if step.latency_curve]
    if len(steps) > _MAX_CURVES:
        steps = [steps[round(index * (len(steps) - 1) / (_MAX_CURVES - 1))] for index in range(_MAX_CURVES)]
    series = {
        str(step.load): [Point(2 - math.log10(100 - share), latency) for share, latency in step.latency_curve]
        for step in steps
    }
    points = [point for curve in series.values() for point in curve]
    ticks = {0: "min", math.log10(2): "p50", 1: "p90", 2: "p99", 3: "p99.9", 4: "p99.99"}
    last = max(1, math.ceil(max((point.x for point in points), default=1) - 1e-6))
    across = Axis("percentile", {nines: label for nines, label in ticks.items() if nines <= last})
    return line_chart("Latency by percentile", across, logarithmic_axis("latency (ms)", (p.y for p in points)), series)


def where_time_goes(results: Results) -> str:
    """Empty if the server has no statistics."""
    splits = [(step.load, step.split_ms) for step in results.steps if step.split_ms]
    if not splits:
        return ""
    left, pitch = _LEFT + 40, 28
    bottom = _TOP + pitch * len(splits) + 8
    across = linear_axis("mean latency (ms)", (sum(split.values()) for _, split in splits))
    parts = _horizontal(across, left, bottom)
    for row, (load, split) in enumerate(splits):
        y, before = _TOP + 8 + pitch * row, 0.0
        parts.append(_text(left - 8, y + 14, str(load), "end"))
        for (part, ms), color in zip(split.items(), _COLORS, strict=False):
            start, end = across.place(before, left, _RIGHT), across.place(before + ms, left, _RIGHT)
            shape = f'x="{start}" y="{y}" width="{end - start:.1f}" height="20" fill="{color}"'
            parts.append(f"<rect {shape}><title>{part}: {tables.number(ms)} ms</title></rect>")
            before += ms
    return _svg("Where the time goes", bottom + 48, ["queue", "compute", "other: network, gRPC and the client"], parts)
