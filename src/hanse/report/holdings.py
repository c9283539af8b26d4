"""The picture of who holds what: a row for each site, against the classes or the target's values."""

import math
from collections import defaultdict
from dataclasses import dataclass

from hanse.report.record import Record
from hanse.report.sections import Context, spread

MOST_NAMED_SITES, MOST_DRAWN_SITES, MOST_NAMED_CLASSES = 30, 120, 10
SHADES = 12


@dataclass(frozen=True)
class Holder:
    name: str
    rows: int
    shares: list[float]
    mean: float


def holdings(record: Record) -> Context | None:
    classes = record.schema.target.classes
    every = [
        Holder(name, site.counts.train, [own.class_shares.get(c, 0.0) for c in classes], own.target_mean or 0.0)
        for name, site in record.sites.items()
        if (own := site.description) is not None and site.counts.train
    ]
    if len(every) < 2:  # Across real institutions, descriptions stay at their sites.
        return None
    is_named = len(every) <= MOST_NAMED_SITES
    # Without names, like goes beside like, so that a pattern shows.
    drawn = every if is_named else spread(sorted(every, key=_likeness), MOST_DRAWN_SITES)
    return {
        "total": len(every),
        "drawn": drawn,
        "is_named": is_named,
        "most_rows": max(site.rows for site in drawn),
        "classes": classes,
        **(_by_class(every, drawn) if classes else _by_mean(every)),
    }


def _likeness(site: Holder) -> tuple[float, ...]:
    if not site.shares:
        return (site.mean,)
    largest = max(site.shares)
    return site.shares.index(largest), -largest


def _by_class(every: list[Holder], drawn: list[Holder]) -> Context:
    darkest = max(max(site.shares) for site in drawn)
    strokes = defaultdict(list)  # One path a shade keeps the page small.
    for row, site in enumerate(drawn):
        for column, share in enumerate(site.shares):
            if share:
                strokes[math.ceil(SHADES * share / darkest) / SHADES].append(f"M{column} {row}.5h1")
    return {
        "paths": {round(opacity, 2): "".join(cells) for opacity, cells in sorted(strokes.items())},
        "darkest": darkest,
        "label_step": math.ceil(len(drawn[0].shares) / MOST_NAMED_CLASSES),
        "held": sorted(sum(map(bool, site.shares)) for site in every),
        "largest_shares": sorted(max(site.shares) for site in every),
    }


def _by_mean(every: list[Holder]) -> Context:
    return {"lowest": min(site.mean for site in every), "highest": max(site.mean for site in every)}
