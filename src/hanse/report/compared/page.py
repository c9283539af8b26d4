"""A comparison's report.html."""

from collections import defaultdict

from hanse.report import charts, glossary
from hanse.report.charts import Dot
from hanse.report.compared import reaching, verdicts
from hanse.report.compared.record import Compared, Setting
from hanse.report.comparison import NOT_SCORED
from hanse.report.formatting import SHARES
from hanse.report.page import environment
from hanse.report.sections import MOST_DOTS, MOST_POINTS, Context, spread
from hanse.report.spending import Point, cost_curves


def render(compared: Compared) -> str:
    name, ranked = verdicts.headline(compared), verdicts.ranked(compared)
    order = [*ranked, *(setting for setting in compared.settings if setting not in ranked)]
    scored = [setting for setting in order if name in setting.scores]
    dots = [_dot(setting, name) for setting in scored[:MOST_DOTS] if name]
    drawn = scored[: len(charts.LINES)]
    notes = defaultdict(list)
    for setting in order:
        for note in dict.fromkeys(note for run in setting.runs for note in run.notes):
            notes[note].append(setting.label)
    template = environment().get_template("compare.html")
    return template.render(
        compared=compared,
        name=name,
        order=order,
        names=list(dict.fromkeys(key for setting in order for key in setting.scores)),
        verdicts=verdicts.verdicts(compared),
        cautions=verdicts.cautions(compared),
        dots=dots,
        chart=dots and charts.intervals("settings", dots, as_percent=name in SHARES),
        scored=scored,
        drawn=drawn,
        curves=[curve for key in (_headline_by_round(drawn), "loss") if key and (curve := _curves(drawn, key))],
        spending=_spending(compared, drawn),
        fair_name=next((key for setting in order for key in setting.worst_site), None),
        failed=sum(len(setting.runs) - len(setting.finished) for setting in order),
        notes=notes,
    )


def _spending(compared: Compared, drawn: list[Setting]) -> Context | None:
    if (goal := compared.goal) is None:
        return None
    table = reaching.rows(compared)
    keys = reaching.known_columns(table)
    return {
        "heading": reaching.heading(goal),
        "remarks": reaching.remarks(goal, table),
        "rows": table,
        "columns": keys,
        "titles": [reaching.COLUMNS[key].title for key in keys],
        "curves": cost_curves(goal.metric, [_by_cost(setting, goal.metric) for setting in drawn], goal.value),
    }


def _by_cost(setting: Setting, name: str) -> list[Point]:
    runs = setting.finished
    return [
        ([run.costs[number] for run in runs], metric)
        for number, metric in setting.curve(name).items()
        if all(number in run.costs for run in runs)
    ]


def _dot(setting: Setting, name: str) -> Dot:
    metric = setting.scores.get(name, NOT_SCORED)
    if setting.is_whole(name):
        return Dot(setting.label, metric)
    seeds = sum(name in run.metrics for run in setting.runs)
    return Dot(setting.label, metric, "other", f"{seeds} of {len(setting.runs)} seeds")


def _headline_by_round(settings: list[Setting]) -> str | None:
    """Some metrics are scored only at the end, so the curves may show another one than the ranking."""
    lasting = ({name: m for name, m in one.scores.items() if len(one.curve(name)) > 1} for one in settings)
    return glossary.headline(*lasting)


def _curves(settings: list[Setting], name: str) -> Context | None:
    lines = [dict(spread(list(setting.curve(name).items()), MOST_POINTS)) for setting in settings]
    if not any(len(line) > 1 for line in lines):
        return None
    return {"name": name, "chart": charts.curves(name, lines, as_percent=name in SHARES)}
