"""The section on time, energy and traffic."""

import statistics
from collections.abc import Sequence

from hanse.federation.costs import Cost, Costs, Span
from hanse.models.metrics import Metric
from hanse.report import charts, glossary, units
from hanse.report.comparison import NOT_SCORED
from hanse.report.formatting import SHARES
from hanse.report.record import Record
from hanse.report.sections import MOST_POINTS, Context, largest_sites, spread

TIMELINE_WIDTH, THINNEST_BAR = 1000, 1.5

Point = tuple[Sequence[Cost], Metric]  # A round's cost in each run, and its score.


def spending(record: Record) -> Context | None:
    if (costs := record.costs) is None:
        return None
    name = glossary.headline(*(done.scores for done in record.rounds)) or "loss"
    line = [
        ([done.cost], done.scores[name])
        for done in record.rounds
        if done.cost and done.scores.get(name, NOT_SCORED).value is not None
    ]
    return {
        "total": costs.total,
        "listed": [(site, costs.sites[site]) for site in largest_sites(record) if site in costs.sites],
        "timeline": _timeline(costs),
        "cost_curves": cost_curves(name, [line]),
    }


def cost_curves(name: str, lines: Sequence[Sequence[Point]], target: float | None = None) -> list[Context]:
    """A metric against each measure that is known."""
    curves = []
    for measure in units.MEASURES:
        known = [_against(measure, spread(line, MOST_POINTS)) for line in lines]
        if any(len(line) > 1 for line in known):
            unit = units.unit_for(max(spent for line in known for spent in line), measure.units)
            scaled = [{spent / unit.size: metric for spent, metric in line.items()} for line in known]
            chart = charts.cost_curves(measure.name, scaled, unit.name, target, as_percent=name in SHARES)
            curves.append({"name": name, "measure": measure.name, "chart": chart})
    return curves


def _against(measure: units.Measure, line: Sequence[Point]) -> dict[float, Metric]:
    points = (([measure.of(cost) or 0.0 for cost in costs], metric) for costs, metric in line)
    return {statistics.fmean(spent): metric for spent, metric in points if all(spent)}


def _timeline(costs: Costs) -> Context | None:
    end = costs.timeline_end
    if not (end and any(costs.timeline.values())):
        return None
    unit, rows = units.unit_for(end, units.TIME), list(enumerate(costs.timeline.values()))
    ticks = charts.ticks(0, end / unit.size, as_percent=False)
    return {
        "sites": list(costs.timeline),
        "end": end,
        "width": TIMELINE_WIDTH,
        # Jobs take two shades in turn, so that those which touch can be told apart.
        "paths": ["".join(_bar(row, span, end) for row, spans in rows for span in spans[turn::2]) for turn in (0, 1)],
        "unit": unit.name,
        "ticks": {round(100 * place * unit.size / end, 2): text for place, text in ticks.items()},
    }


def _bar(row: int, span: Span, end: float) -> str:
    start, stop = (TIMELINE_WIDTH * seconds / end for seconds in span)
    return f"M{start:.1f} {row}.5h{max(stop - start, THINNEST_BAR):.1f}"
