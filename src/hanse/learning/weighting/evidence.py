"""Signs that a site's labels are wrong: how the shared model fares on its rows, against a yardstick.

The yardstick is the totals of other sites' validation rows. Every comparison is for a given target, so a site is not
blamed for its mix of classes or its range of values. Nor is it for a cohort so alike that the model finds little to
tell them apart by.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from hanse.arrays import Floats, Named
from hanse.data.rows import Rows
from hanse.data.schema import FEWEST_SUBJECTS, Target
from hanse.models.tasks.classification import Classification
from hanse.models.tasks.regression import Count, Regression
from hanse.models.tasks.survival import concordance_totals

Kind = Literal["labels", "confusion", "level", "slope", "order"]
Figure = Annotated[float, Meta(ge=-1e200, le=1e200)]

WEAK, STRONG = 3.0, 4.5  # Standard errors.
# The effects that count, and those that are gross. All but the level's are shares of the model's skill that are lost.
LEAST_EFFECTS = {"labels": 0.45, "confusion": 0.2, "level": 3.0, "slope": 0.75, "order": 0.75}
GROSS_EFFECTS = {"labels": 0.75, "confusion": 0.4, "level": 3.0, "slope": 0.85, "order": 0.85}
# In standard deviations of the target. The model need not hold for another cohort, so its slope says nothing.
NEAREST_OTHER_COHORT, FARTHEST_COHORT = 1.5, 8.0
LEAST_CONTRAST = 0.5  # Between two classes' probabilities. With less, any small shift would look like a confusion.


class Evidence(Struct, frozen=True):
    """By `kind`, `own` and `usual` are:

    labels: the mean probability of a row's own class.  confusion: that of `classes[1]`, in rows of `classes[0]`.
    level: the mean target.  slope: of the prediction on the target.  order: the C-index.
    """

    kind: Kind
    own: Figure
    usual: Figure
    z: Figure
    severity: Figure  # The effect, over the least that counts.
    rows: int
    classes: tuple[str, str] | None = None

    @property
    def is_gross(self) -> bool:
        return self.severity * LEAST_EFFECTS[self.kind] >= GROSS_EFFECTS[self.kind]


def total_shapes(target: Target) -> dict[str, tuple[int, ...]]:
    if target.task == "classification":
        return {"rows": (len(target.classes),), "powers": (2, len(target.classes), len(target.classes))}
    if target.task == "survival":
        return {"pairs": (2,), "events": (), "rows": (), "spread": ()}
    return {"rows": (), "targets": (2,), "predictions": (), "spreads": (3,)}


def totals(target: Target, classes: list[int], outputs: Floats, rows: Rows) -> Named:
    """One site's part of the yardstick. Rows of other than the `classes` are left out."""
    if target.task == "classification":
        members = (rows.targets == np.arange(len(target.classes))[:, None]) * np.isin(rows.targets, classes) * 1.0
        probabilities = np.exp(Classification(target).log_probabilities(outputs))
        return {"rows": members.sum(axis=1), "powers": np.array([members @ probabilities, members @ probabilities**2])}
    if target.task == "survival":
        return {
            "pairs": concordance_totals(outputs[:, 0], rows.targets)[:2],
            "events": rows.targets[:, 1].sum(),
            "rows": np.array(float(len(rows))),
            "spread": len(rows) * outputs[:, 0].var(),
        }
    offsets, (truth, predicted) = rows.targets - target.mean, _centred(target, outputs, rows)
    return {
        "rows": np.array(float(len(rows))),
        "targets": np.array([offsets.sum(), offsets @ offsets]),
        "predictions": (_values(target, outputs) - target.mean).sum(),
        "spreads": np.array([truth @ predicted, truth @ truth, predicted @ predicted]),
    }


def log_errors(target: Target, outputs: Floats, rows: Rows) -> Floats:
    logs: Floats = np.log(np.maximum(np.abs(_values(target, outputs) - rows.targets), 1e-6 * target.scale))
    return logs


def signs(target: Target, classes: list[int], outputs: Floats, rows: Rows, usual: Named) -> list[Evidence]:
    """Those that count, the more general first."""
    if rows.subjects.total < FEWEST_SUBJECTS:
        return []
    # A person's rows are not independent, so each person counts once.
    own, discount = totals(target, classes, outputs, rows), math.sqrt(rows.subjects.total / len(rows))
    with np.errstate(all="ignore"):
        if target.task == "classification":
            found = list(_of_classes(target, rows, own, usual))
        elif target.task == "survival":
            found = list(_of_order(outputs, rows, usual))
        else:
            found = list(_of_values(target, outputs, rows, own, usual))
    return [
        replace(
            s, own=_rounded(s.own), usual=_rounded(s.usual), z=_rounded(s.z * discount), severity=_rounded(s.severity)
        )
        for s in found
        if s.severity >= 1 and s.z * discount >= WEAK and np.isfinite([s.own, s.usual]).all()
    ]


def strongest(found: list[Evidence]) -> Evidence | None:
    """A general sign goes before one about a pair of classes, which it would explain."""
    ranked = sorted(found, key=lambda sign: (sign.z >= STRONG and sign.kind != "confusion", sign.z))
    return ranked[-1] if ranked else None


def _rounded(figure: float) -> float:
    return float(f"{min(figure, 1e200):.3g}")


def _sign(kind: Kind, own: float, usual: float, error: float, effect: float, rows: int) -> Evidence:
    return Evidence(kind, own, usual, abs(own - usual) / error, effect / LEAST_EFFECTS[kind], rows)


def _of_classes(target: Target, rows: Rows, own: Named, usual: Named) -> Iterator[Evidence]:
    pooled = usual["rows"] > FEWEST_SUBJECTS - 0.5
    known = (own["rows"] > 0) & pooled
    if not known.any():
        return
    (means, squares), (typical, typical_squares) = (
        np.where(t["rows"][:, None] > 0.5, t["powers"] / t["rows"][:, None], 0.0) for t in (own, usual)
    )
    spread = np.maximum(squares - means**2, typical_squares - typical**2)
    variances = np.where(known[:, None], spread * (1 / own["rows"] + 1 / usual["rows"])[:, None], 0.0)
    hits, typical_hits = np.diag(means), np.diag(typical)

    # Classes count nearly alike, so that a site whose patients all look sicker gains on one what it loses on another.
    weights = np.minimum(own["rows"], own["rows"][known].mean()) * known
    weights /= weights.sum()
    chance = (typical[pooled].sum(axis=0) - typical_hits) / max(pooled.sum() - 1, 1)
    lost = weights @ (typical_hits - hits) / max(weights @ (typical_hits - chance), 1e-9)
    lost -= max(1 - _decisiveness(own) / _decisiveness(usual), 0.0)
    error = np.sqrt(weights**2 @ np.diag(variances))
    yield _sign("labels", weights @ hits, weights @ typical_hits, error, lost, len(rows))

    excess, people = np.where(known[:, None], means - typical, 0.0), rows.subjects.count_by(rows.targets, len(known))
    # What the site's other classes show too comes from who its patients are, not from their labels.
    counts = own["rows"] * known
    others = (counts @ excess - counts[:, None] * excess) / (counts.sum() - counts)[:, None]
    excess -= np.maximum(others, 0)
    effects = excess / np.maximum(typical_hits - typical, LEAST_CONTRAST)
    is_pair = (known & (people >= FEWEST_SUBJECTS))[:, None] & pooled & ~np.eye(len(known), dtype=bool)
    scores = np.where(is_pair & (effects >= LEAST_EFFECTS["confusion"]), excess / np.sqrt(variances), 0.0)
    if len(known) > 2 and scores.any():
        pair = label, other = divmod(int(scores.argmax()), len(known))
        severity, names = effects[pair] / LEAST_EFFECTS["confusion"], (target.classes[label], target.classes[other])
        yield Evidence("confusion", means[pair], typical[pair], scores[pair], severity, int(own["rows"][label]), names)


def _decisiveness(totals: Named) -> float:
    """The variance of the probabilities over that of the classes: how well a calibrated model would part them."""
    count = totals["rows"].sum()
    mean, square = totals["powers"].sum(axis=1) / count
    return float(np.sum(square - mean**2) / max(1 - np.sum((totals["rows"] / count) ** 2), 1e-9))


def _of_values(target: Target, outputs: Floats, rows: Rows, own: Named, usual: Named) -> Iterator[Evidence]:
    (mean, square), (typical, typical_square) = (t["targets"] / t["rows"] for t in (own, usual))
    slope, typical_slope = (t["spreads"][0] / t["spreads"][1] for t in (own, usual))
    shift, deviation = mean - typical, np.sqrt(typical_square - typical**2)
    # An older cohort also looks older to the model. Ages in months do not.
    followed = (own["predictions"] / own["rows"] - usual["predictions"] / usual["rows"]) / shift
    if abs(shift) > FARTHEST_COHORT * deviation or followed < typical_slope * (1 - LEAST_EFFECTS["slope"]):
        error = np.sqrt((square - mean**2) / own["rows"] + deviation**2 / usual["rows"])
        yield _sign("level", target.mean + mean, target.mean + typical, error, abs(shift) / deviation, len(rows))

    truth, predicted = _centred(target, outputs, rows)
    variance = np.sum((truth * (predicted - slope * truth)) ** 2) / (truth @ truth) ** 2 * len(rows) / (len(rows) - 2)
    variance += max(usual["spreads"][2] / usual["spreads"][1] - typical_slope**2, 0) / usual["rows"]
    if typical_slope > 0 and abs(shift) < NEAREST_OTHER_COHORT * deviation:
        # A narrow range of inputs flattens this slope too, but not that of the target on the prediction.
        reverse, typical_reverse = (t["spreads"][0] / t["spreads"][2] for t in (own, usual))
        reverse_error = np.linalg.norm(predicted * (truth - reverse * predicted)) / (predicted @ predicted)
        if typical_reverse - reverse > WEAK * reverse_error:
            lost = 1 - max(slope / typical_slope, reverse / typical_reverse)
            yield _sign("slope", slope, typical_slope, np.sqrt(variance), lost, len(rows))


def _of_order(outputs: Floats, rows: Rows, usual: Named) -> Iterator[Evidence]:
    (a, b, aa, ab, bb), typical = concordance_totals(outputs[:, 0], rows.targets), usual["pairs"][0] / usual["pairs"][1]
    events = rows.subjects.count(rows.targets[:, 1] > 0)
    if events >= FEWEST_SUBJECTS and typical > 0.5:
        own = a / b
        # The jackknife's variance, which few events can understate, or else that of so many uniform ranks.
        variance = max((aa - 2 * own * ab + own**2 * bb) / (b / 2) ** 2, 1 / (12 * events)) + 1 / (12 * usual["events"])
        breadth = min(outputs[:, 0].std() / np.sqrt(usual["spread"] / usual["rows"]), 1.0)
        yield _sign("order", own, typical, np.sqrt(variance), breadth - (own - 0.5) / (typical - 0.5), len(rows))


def _values(target: Target, outputs: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.clip((Count if target.task == "count" else Regression)(target).values(outputs), -1e100, 1e100)


def _centred(target: Target, outputs: Floats, rows: Rows) -> tuple[Floats, Floats]:
    predicted = _values(target, outputs)
    return rows.targets - rows.targets.mean(), predicted - predicted.mean()
