"""Time to an event. The model's output is the logarithm of the relative hazard."""

from dataclasses import dataclass

import numpy as np

from hanse.arrays import Floats, Integers, Named
from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.models import metrics
from hanse.models.metrics import Metric, Scores
from hanse.models.risk_sets import RiskSets


@dataclass(frozen=True)
class Survival:
    """Sums can only compare pairs of rows that lie at one site, hence the metric's name."""

    target: Target
    outputs = 1
    metric_names = ("c_index_within_sites", "loss")

    def total_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"pairs": (5,), "loss": (), "events": ()}

    def totals(self, outputs: Floats, rows: Rows) -> Named:
        return {
            "pairs": concordance_totals(outputs[:, 0], rows.targets),
            "loss": np.array(RiskSets(rows.targets).loss(outputs[:, 0])),
            "events": rows.targets[:, 1].sum(),
        }

    def metrics(self, totals: Named) -> Scores:
        events = float(totals["events"])
        loss = Metric(float(totals["loss"]) / events) if events else metrics.undefined("No row has an event.")
        return {"c_index_within_sites": concordance(totals["pairs"]), "loss": loss}

    def predictions(self, outputs: Floats) -> Named:
        return {"prediction": outputs[:, 0]}


def concordance_totals(risks: Floats, times_and_events: Floats) -> Floats:
    """Sums over rows of a, b, aa, ab and bb, where a row is in b comparable pairs and a concordant ones.

    As Harrell has it: the earlier row of a pair has an event, a row censored at that very time counts as
    later, and equal risks count as half.
    """
    events = times_and_events[:, 1] > 0
    exits = 2 * np.unique(times_and_events[:, 0], return_inverse=True)[1] + ~events
    ranks = np.unique(risks, return_inverse=True)[1]
    concordant, comparable = _outranked_later(exits, ranks, exits[events], ranks[events])
    as_later = _outranked_later(-exits[events], len(ranks) - ranks[events], -exits, len(ranks) - ranks)
    a, b = as_later
    a[events] += concordant
    b[events] += comparable
    return np.array([a.sum(), b.sum(), a @ a, a @ b, b @ b])


def concordance(totals: Floats) -> Metric:
    a, b, aa, ab, bb = totals
    if not b:
        return metrics.undefined("No two rows can be compared: that takes an event before another's exit.")
    value = a / b
    # The infinitesimal jackknife of a ratio of U-statistics. Each pair was counted from both ends.
    return metrics.ranking(value, (aa - 2 * value * ab + value**2 * bb) / (b / 2) ** 2)


def _outranked_later(
    exits: Integers, ranks: Integers, own_exits: Integers, own_ranks: Integers
) -> tuple[Floats, Floats]:
    """For each own row: how many rows with a later exit rank lower (ties as half), and how many exit later."""
    order = np.argsort(-exits, kind="stable")
    later = np.searchsorted(-exits[order], -own_exits, side="left")
    ranks, span = ranks[order], max(ranks.max(initial=0), own_ranks.max(initial=0)) + 1
    lower = np.zeros(len(own_ranks))
    # The first `later` rows are a few runs whose lengths are powers of two, as in a Fenwick tree.
    for level in range(len(ranks).bit_length()):
        sorted_runs = np.sort((np.arange(len(ranks)) >> level) * span + ranks)
        asking = np.flatnonzero((later >> level) & 1)
        run = (later[asking] >> level) - 1
        keys = run * span + own_ranks[asking]
        below, through = (np.searchsorted(sorted_runs, keys + extra) for extra in (0, 1))
        lower[asking] += (below + through) / 2 - (run << level)
    return lower, later.astype(np.float64)
