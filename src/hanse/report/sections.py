"""What each section's template needs beyond the record. Here is where long lists are cut short."""

import statistics
from collections.abc import Sequence
from typing import Any, TypeVar

from hanse.report import charts, comparison, effects, fairness, glossary, wording
from hanse.report.charts import Dot
from hanse.report.formatting import SHARES, counted
from hanse.report.record import Record, Round

MOST_DOTS, MOST_WORST_SITES, MOST_EFFECTS, MOST_POINTS = 20, 10, 15, 200
MOST_ROUNDS, MOST_SITES, MOST_COEFFICIENTS = 50, 200, 500

Context = dict[str, Any]
Item = TypeVar("Item")


def overview(record: Record) -> Context:
    remarks = {metric.remark for metric in record.scores.values()}
    is_unscored = len(remarks) == 1 and all(metric.value is None for metric in record.scores.values())
    return {"why_unscored": remarks.pop() if is_unscored else None}


def baselines(record: Record) -> Context:
    name, others = glossary.headline(record.scores), record.baselines
    if name is None or others is None:
        return {"name": None}
    ours = record.scores[name]
    averages = comparison.averages(others)
    shared = [
        Dot("The federation", ours),
        *(Dot(label, scores.get(name, comparison.NOT_SCORED), "averaged") for label, scores in averages.items()),
        Dot("All rows pooled", others.pooled.get(name, comparison.NOT_SCORED), "pooled"),
    ]
    alone = [Dot(site, metric, "other", "alone") for site, metric in comparison.ranked_sites(others, name)]
    dots = [*shared, *spread(alone, MOST_DOTS)]
    # The federation's Cox loss compares rows within sites, and the others' compares all rows.
    unlike = ["loss"] if record.schema.target.task == "survival" else []
    return {
        "name": name,
        "verdicts": comparison.verdicts(ours, others, name),
        "averages": averages,
        "dots": dots,
        "drawn": len(dots) - len(shared),
        "chart": charts.intervals("baselines", dots, ours.value, as_percent=name in SHARES),
        "names": [key for key in record.scores if key in others.pooled and key not in unlike],
        "listed": [dot.label for dot in alone[:MOST_SITES]],
    }


def learning(record: Record) -> Context:
    return {**learning_curves(record.rounds), "listed": spread(record.rounds, MOST_ROUNDS)}


def learning_curves(rounds: list[Round]) -> Context:
    main = glossary.headline(*(done.scores for done in rounds))
    names, curves = [*filter(None, [main]), "loss"], []
    for name in names:
        scored = [r for r in rounds if r.scores.get(name, comparison.NOT_SCORED).value is not None]
        if len(scored) > 1:
            points = spread(scored, MOST_POINTS)
            numbers, metrics = [r.number for r in points], [r.scores[name] for r in points]
            chart = charts.curve(name, numbers, metrics, as_percent=name in SHARES)
            curves.append({"name": name, "first": scored[0], "last": scored[-1], "chart": chart})
    return {"names": names, "curves": curves}


def worst_sites(record: Record) -> Context:
    found, (_, ranked) = fairness.fairness(record), fairness.ranked(record) or ("", [])
    name = found.metric or ""
    dots = [
        Dot(own.site, (record.sites[own.site].scores or {})[name], aside=counted(own.test_rows, "row"))
        for own in ranked[:MOST_WORST_SITES]
    ]
    return {
        "lines": fairness.sentences(record),
        "name": name,
        "scored": len(ranked),
        "dots": dots,
        "chart": dots and charts.intervals("fairness", dots, found.median, as_percent=name in SHARES),
    }


def sites(record: Record) -> Context:
    listed = [(name, record.sites[name]) for name in largest_sites(record)]
    scores = [site.scores for site in record.sites.values() if site.scores]
    name = glossary.headline(*scores)
    values = sorted(value for own in scores if name in own and (value := own[name].value) is not None)
    return {"listed": listed, "name": name, "values": values, "median": values and statistics.median(values)}


def coefficients(record: Record) -> Context | None:
    every = effects.effects(record)
    if not every:
        return None
    ratio_name = effects.RATIOS.get(record.schema.target.task)
    dots = [
        Dot(effect.name, effect.comparable, aside="per SD" if effect.deviation else effect.contrast)
        for effect in effects.strongest(every, MOST_EFFECTS)
    ]
    return {
        "ratio_name": ratio_name,
        "total": len(every),
        "listed": every if len(every) <= MOST_COEFFICIENTS else effects.strongest(every, MOST_COEFFICIENTS),
        "dots": dots,
        "chart": dots and charts.intervals("effects", dots, 0.0, as_ratios=ratio_name is not None),
    }


def left_out(record: Record) -> Context:
    return {"columns": wording.columns_left_out(record), "notes": wording.other_notes(record)}


def record_only(record: Record) -> Context:
    return {}


def largest_sites(record: Record) -> list[str]:
    """All of them in the study's order, if they can all be listed."""
    if len(record.sites) <= MOST_SITES:
        return list(record.sites)
    return sorted(record.sites, key=lambda name: -record.sites[name].counts.train)[:MOST_SITES]


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most so many, evenly spaced from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(place * (len(items) - 1) / (most - 1))] for place in range(most)]
