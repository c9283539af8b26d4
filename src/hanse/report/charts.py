"""Charts as inline SVG.

They hold only marks and numbers. Names are set around them in HTML, where the browser has every script's
glyphs, fits long names to the screen, and never takes a name for mathematics.
"""

import io
import math
import re
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hanse.models.metrics import Metric
from hanse.report.formatting import MINUS

WIDTH, ROW_HEIGHT, AXIS_HEIGHT, CURVE_HEIGHT = 360, 33, 24, 200
BLUE, ORANGE, GREEN, GREY = "#0b62a4", "#b85c00", "#00805a", "#5b6672"
# Shapes repeat what the colours say.
_MARKS = {"main": (BLUE, "o"), "averaged": (GREEN, "^"), "pooled": (ORANGE, "D"), "other": (GREY, "s")}
LINES = (  # A colour and a pattern of dashes.
    (BLUE, ()),
    (ORANGE, (5, 2)),
    (GREEN, (1.5, 1.5)),
    ("#a8327f", (6, 2, 1.5, 2)),
    (GREY, (3, 3)),
    ("#000000", (9, 2)),
    ("#3a9fd8", (1.5, 4)),
    ("#8a7a00", (6, 2, 1.5, 2, 1.5, 2)),
    ("#d1342b", ()),
    ("#6a4fc4", (4, 1.5)),
)
_DRAWING = threading.Lock()  # matplotlib's style is global, and the live page draws in a thread.
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 11,
    "text.parse_math": False,
    "axes.edgecolor": "#9aa4ae",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "grid.color": "#e6eaee",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "ytick.left": False,
}


@dataclass(frozen=True)
class Dot:
    label: str
    metric: Metric
    kind: str = "main"
    aside: str = ""  # Set more lightly, after the label.


def intervals(
    key: str,
    dots: Sequence[Dot],
    reference: float | None = None,
    *,
    as_percent: bool = False,
    as_ratios: bool = False,
) -> Markup:
    """A dot and its interval in each row. With `as_ratios`, values are logarithms and the axis shows ratios."""
    height = ROW_HEIGHT * len(dots) + AXIS_HEIGHT
    with _axes(key, height, left=18, top=0) as axes:
        for kind, (colour, marker) in _MARKS.items():
            rows = {row: dot.metric for row, dot in enumerate(dots) if dot.kind == kind}
            if not rows:
                continue
            values, lows, highs = _columns(list(rows.values()))
            axes.hlines(list(rows), lows, highs, colour, linewidth=1.8)
            axes.plot(values, list(rows), marker, color=colour, markersize=7 if kind == "main" else 5.5)
        if reference is not None:
            axes.axvline(reference, color=GREY, linewidth=0.8, linestyle=(0, (3, 3)), zorder=1)
        low, high = _span([dot.metric for dot in dots], reference)
        marks = _ratio_ticks(low, high) if as_ratios else ticks(low, high, as_percent=as_percent)
        axes.set_xticks(list(marks), list(marks.values()))
        axes.set(xlim=(low, high), ylim=(len(dots) - 0.5, -0.5))
        axes.yaxis.set_visible(False)
        return _svg(axes, height)


def curve(key: str, rounds: Sequence[int], metrics: Sequence[Metric], *, as_percent: bool = False) -> Markup:
    """A metric by round, in the band of its interval."""
    with _axes(key, CURVE_HEIGHT, left=54, top=8) as axes:
        values, lows, highs = _columns(metrics)
        axes.fill_between(rounds, lows, highs, color=BLUE, alpha=0.13, linewidth=0)
        axes.plot(rounds, values, "o-" if len(rounds) <= 25 else "-", color=BLUE, markersize=4)
        return _by_round(axes, metrics, as_percent=as_percent)


def curves(key: str, lines: Sequence[Mapping[int, Metric]], *, as_percent: bool = False) -> Markup:
    """Several metrics by round, drawn as in LINES. Bands would hide each other, so there are none."""
    with _axes(key, CURVE_HEIGHT, left=54, top=8) as axes:
        return _by_round(axes, _draw_lines(axes, [line.items() for line in lines]), as_percent=as_percent)


def cost_curves(
    key: str, lines: Sequence[Mapping[float, Metric]], unit: str, target: float | None, *, as_percent: bool
) -> Markup:
    """Metrics against what had been spent, drawn as in LINES."""
    with _axes(key, CURVE_HEIGHT, left=54, top=8) as axes:
        _scale_scores(axes, _draw_lines(axes, [line.items() for line in lines]), target, as_percent=as_percent)
        if target is not None:
            axes.axhline(target, color=GREY, linewidth=0.8, zorder=1)
        most = 1.06 * max(spent for line in lines for spent in line)
        marks = ticks(0, most, as_percent=False)
        axes.set_xticks(list(marks), [f"{text} {unit}" if place else text for place, text in marks.items()])
        axes.set_xlim(0, most)
        return _svg(axes, CURVE_HEIGHT)


def _draw_lines(axes: Axes, lines: Sequence[Collection[tuple[float, Metric]]]) -> list[Metric]:
    """Returns the values drawn."""
    for line, (colour, dashes) in zip(lines, LINES, strict=False):
        if line:
            style = (0, tuple(length / 1.5 for length in dashes)) if dashes else "-"
            values, marker = _columns([metric for _, metric in line])[0], "o" if len(line) == 1 else ""
            axes.plot([place for place, _ in line], values, color=colour, linestyle=style, marker=marker)
    return [Metric(metric.value) for line in lines for _, metric in line]


def _by_round(axes: Axes, metrics: Sequence[Metric], *, as_percent: bool) -> Markup:
    _scale_scores(axes, metrics, None, as_percent=as_percent)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    return _svg(axes, CURVE_HEIGHT)


def _scale_scores(axes: Axes, metrics: Sequence[Metric], reference: float | None, *, as_percent: bool) -> None:
    low, high = _span(metrics, reference)
    marks = ticks(low, high, as_percent=as_percent)
    axes.set_yticks(list(marks), list(marks.values()))
    axes.set_ylim(low, high)
    axes.grid(axis="y")


@contextmanager
def _axes(key: str, height: int, left: int, top: int) -> Iterator[Axes]:
    # The salt makes the SVG's ids the same on every run, and different in each chart of a page.
    with _DRAWING, matplotlib.style.context(["default", {**_STYLE, "svg.hashsalt": key}]):
        figure = Figure(figsize=(WIDTH / 72, height / 72))
        box = left / WIDTH, AXIS_HEIGHT / height, 1 - (left + 18) / WIDTH, 1 - (AXIS_HEIGHT + top) / height
        yield figure.add_axes(box)


def _svg(axes: Axes, height: int) -> Markup:
    figure, file = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    figure.savefig(file, format="svg", transparent=True)
    drawing = file.getvalue().partition('<g id="figure_1">')[2]  # Without the date, the URLs and page-wide CSS.
    drawing = re.sub(r'<g id="[^"]*"', "<g", drawing)
    return Markup(f'<svg viewBox="0 0 {WIDTH} {height}" aria-hidden="true"><g>{drawing}')


def _columns(metrics: Sequence[Metric]) -> list[list[float]]:
    """Values, lows and highs, with NaN for what cannot be drawn."""
    columns = zip(*((metric.value, metric.low, metric.high) for metric in metrics), strict=True)
    return [[x if x is not None and abs(x) < 1e300 else math.nan for x in column] for column in columns]


def _span(metrics: Sequence[Metric], reference: float | None) -> tuple[float, float]:
    """An interval far wider than all the values runs off the edge, so that it does not flatten the rest."""
    values, lows, highs = ([x for x in column if not math.isnan(x)] for column in _columns(metrics))
    values = [*values, *([] if reference is None else [reference])] or [0.0]
    reach = 3 * max(map(abs, values)) or 1.0
    low, high = max(min(values + lows), min(values) - reach), min(max(values + highs), max(values) + reach)
    margin = max(0.05 * (high - low), 0.001 * reach)
    return low - margin, high + margin


def ticks(low: float, high: float, *, as_percent: bool) -> dict[float, str]:
    places = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    shown = {float(x): float(x) * (100 if as_percent else 1) for x in places if low <= x <= high}
    return {x: f"{y + 0.0:.5g}{'%' * as_percent}".replace("-", MINUS) for x, y in shown.items()}


def _ratio_ticks(low: float, high: float) -> dict[float, str]:
    """Round ratios, placed at their logarithms."""
    if high - low < 1.9:
        ratios = ticks(math.exp(low), math.exp(high), as_percent=False)
        return {math.log(ratio): text for ratio, text in ratios.items()}
    if high - low < 5.5:
        places = {math.log(x): f"{x:g}" for power in range(-3, 3) for x in (10**power * m for m in (1, 2, 5))}
        return {place: text for place, text in places.items() if low <= place <= high}
    powers = MaxNLocator(5, integer=True).tick_values(low / math.log(10), high / math.log(10))
    places = {p * math.log(10): f"{10.0**p:g}" if abs(p) < 4 else f"1e{p:.0f}" for p in map(float, powers)}
    return {place: text.replace("-", MINUS) for place, text in places.items() if low <= place <= high}
