"""Signs that a site's labels are wrong: how the shared model fares on its validation rows, against the trusted sites'.

Every comparison is for a given target, so a site is not blamed for its mix of classes or its range of values.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from hanse.arrays import Floats, Named
from hanse.data.rows import Rows
from hanse.data.schema import FEWEST_SUBJECTS, Target
from hanse.models.tasks.classification import Classification
from hanse.models.tasks.regression import Count, Regression
from hanse.models.tasks.survival import concordance_totals

WEAK, CLEAR = 2.5, 4.0  # Standard errors.
# What counts as a severity of 1: shares of the model's skill that are lost, and standard deviations of the target.
LOST_OVERALL, LOST_IN_A_PAIR, LOST_IN_ORDER = 0.35, 0.2, 0.75
FAR_OFF, FAR_OFF_UNSEEN = 8.0, 3.0

Figure = Annotated[float, Meta(ge=-1e200, le=1e200)]


class Evidence(Struct, frozen=True):
    """By `kind`, `own` and `usual` are:

    labels: the mean probability of a row's own class.  confusion: that of `classes[1]`, in rows of `classes[0]`.
    level: the mean target.  slope: of the prediction on the target.  order: the C-index.
    """

    kind: Literal["labels", "confusion", "level", "slope", "order"]
    own: Figure
    usual: Figure
    z: Figure
    severity: Figure
    rows: int
    classes: tuple[str, str] | None = None


def total_shapes(target: Target) -> dict[str, tuple[int, ...]]:
    if target.task == "classification":
        return {"rows": (len(target.classes),), "powers": (2, len(target.classes), len(target.classes))}
    return {"pairs": (2,)} if target.task == "survival" else {"targets": (3,), "predictions": (1,), "spreads": (2,)}


def totals(target: Target, classes: list[int], outputs: Floats, rows: Rows) -> Named:
    """One site's part of the yardstick. Rows of other than the `classes` are left out."""
    if target.task == "classification":
        members = (rows.targets == np.arange(len(target.classes))[:, None]) * np.isin(rows.targets, classes) * 1.0
        probabilities = np.exp(Classification(target).log_probabilities(outputs))
        return {"rows": members.sum(axis=1), "powers": np.array([members @ probabilities, members @ probabilities**2])}
    if target.task == "survival":
        return {"pairs": concordance_totals(outputs[:, 0], rows.targets)[:2]}
    offsets, predicted = rows.targets - target.mean, _values(target, outputs) - target.mean
    truth, centred = _centred(target, outputs, rows)
    return {
        "targets": np.array([len(rows), offsets.sum(), offsets @ offsets]),
        "predictions": predicted.sum(keepdims=True),
        "spreads": np.array([truth @ centred, truth @ truth]),
    }


def mean_target(target: Target, totals: Named) -> float:
    return float(target.mean + totals["targets"][1] / totals["targets"][0])


def log_errors(target: Target, outputs: Floats, rows: Rows) -> Floats:
    errors = np.abs(_values(target, outputs) - rows.targets)
    logs: Floats = np.log(np.clip(errors, 1e-6 * target.scale, 1e100))
    return logs


def strongest(target: Target, classes: list[int], outputs: Floats, rows: Rows, usual: Named) -> Evidence | None:
    """A general sign goes before one about a pair of classes, which it would explain."""
    if rows.subjects.total < FEWEST_SUBJECTS:
        return None
    own = totals(target, classes, outputs, rows)
    with np.errstate(all="ignore"):
        if target.task == "classification":
            signs = _of_classes(target, rows, own, usual)
        elif target.task == "survival":
            signs = _of_order(outputs, rows, usual)
        else:
            signs = _of_values(target, outputs, rows, own, usual)
        # A person's rows are not independent, so each person counts once.
        discount = math.sqrt(rows.subjects.total / len(rows))
        found = [
            Evidence(
                s.kind,
                float(s.own),
                float(s.usual),
                float(min(s.z * discount, 1e6)),
                float(min(s.severity, 1e6)),
                s.rows,
                s.classes,
            )
            for s in signs
            if s.severity >= 1 and s.z * discount >= WEAK and np.isfinite([s.own, s.usual]).all()
        ]
    return next((sign for sign in found if sign.z >= CLEAR), max(found, key=lambda sign: sign.z, default=None))


def _of_classes(target: Target, rows: Rows, own: Named, usual: Named) -> Iterator[Evidence]:
    known = (own["rows"] > 0) & (usual["rows"] > 0)
    if not known.any():
        return
    (means, squares), (typical, typical_squares) = (
        np.nan_to_num(t["powers"] / t["rows"][:, None]) for t in (own, usual)
    )
    spread = np.maximum(squares - means**2, typical_squares - typical**2)
    variances = np.where(known[:, None], spread * (1 / own["rows"] + 1 / usual["rows"])[:, None], 0.0)
    hits, typical_hits, pooled = np.diag(means), np.diag(typical), usual["rows"] > 0

    # Classes count nearly alike, so that a site whose patients all look sicker gains on one what it loses on another.
    weights = np.minimum(own["rows"], own["rows"][known].mean()) * known
    weights /= weights.sum()
    chance = (typical[pooled].sum(axis=0) - typical_hits) / max(pooled.sum() - 1, 1)
    loss, skill = weights @ (typical_hits - hits), weights @ (typical_hits - chance)
    z, severity = loss / np.sqrt(weights**2 @ np.diag(variances)), loss / max(skill, 1e-9) / LOST_OVERALL
    yield Evidence("labels", weights @ hits, weights @ typical_hits, z, severity, int(own["rows"].sum()))

    people = rows.subjects.count_by(rows.targets, len(target.classes))
    excess = np.where(known[:, None], means - typical, 0.0)
    severities = (excess + np.minimum(excess.T, 0)) / np.maximum(typical_hits - typical, 0.02) / LOST_IN_A_PAIR
    counts = (
        (known & (people >= FEWEST_SUBJECTS))[:, None] & pooled & ~np.eye(len(known), dtype=bool) & (severities >= 1)
    )
    if len(known) > 2 and counts.any():
        scores = np.where(counts, excess / np.sqrt(variances), -np.inf)
        pair = label, other = divmod(int(scores.argmax()), len(known))
        names = target.classes[label], target.classes[other]
        yield Evidence(
            "confusion", means[pair], typical[pair], scores[pair], severities[pair], int(own["rows"][label]), names
        )


def _of_values(target: Target, outputs: Floats, rows: Rows, own: Named, usual: Named) -> Iterator[Evidence]:
    (count, mean, square), (usual_count, typical, typical_square) = (
        t["targets"] / [1, t["targets"][0], t["targets"][0]] for t in (own, usual)
    )
    slope, typical_slope = (t["spreads"][0] / t["spreads"][1] for t in (own, usual))
    shift, deviation = mean - typical, np.sqrt(typical_square - typical**2)
    # An older cohort also looks older to the model. Ages in months do not.
    followed = (own["predictions"][0] / count - usual["predictions"][0] / usual_count) / shift
    allowed = FAR_OFF if followed > typical_slope * (1 - LOST_IN_ORDER) else FAR_OFF_UNSEEN
    z = abs(shift) / np.sqrt((square - mean**2) / count + deviation**2 / usual_count)
    yield Evidence("level", target.mean + mean, target.mean + typical, z, abs(shift) / deviation / allowed, len(rows))

    truth, predicted = _centred(target, outputs, rows)
    error = (
        np.linalg.norm(truth * (predicted - slope * truth)) / (truth @ truth) * math.sqrt(len(rows) / (len(rows) - 2))
    )
    if typical_slope > 0:
        severity = (1 - slope / typical_slope) / LOST_IN_ORDER
        yield Evidence("slope", slope, typical_slope, (typical_slope - slope) / error, severity, len(rows))


def _of_order(outputs: Floats, rows: Rows, usual: Named) -> Iterator[Evidence]:
    (a, b, aa, ab, bb), typical = concordance_totals(outputs[:, 0], rows.targets), usual["pairs"][0] / usual["pairs"][1]
    events = rows.subjects.count(rows.targets[:, 1] > 0)
    if events >= FEWEST_SUBJECTS and typical > 0.5:
        own = a / b
        # The jackknife's variance, which few events can understate, and at least that of so many coin tosses' ranks.
        error = np.sqrt(max((aa - 2 * own * ab + own**2 * bb) / (b / 2) ** 2, 1 / (12 * events)))
        yield Evidence(
            "order", own, typical, (typical - own) / error, (typical - own) / (typical - 0.5) / LOST_IN_ORDER, len(rows)
        )


def _values(target: Target, outputs: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.clip((Count if target.task == "count" else Regression)(target).values(outputs), -1e100, 1e100)


def _centred(target: Target, outputs: Floats, rows: Rows) -> tuple[Floats, Floats]:
    predicted = _values(target, outputs)
    return rows.targets - rows.targets.mean(), predicted - predicted.mean()
