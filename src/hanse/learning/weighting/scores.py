"""The scores of Distributed Validation Weighting (Stripelis and Ambite, 2020), from counts that can be summed."""

import math

import numpy as np

from hanse.arrays import Floats
from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.models.tasks.classification import Classification
from hanse.models.tasks.regression import Count, Regression
from hanse.models.tasks.survival import concordance_totals

SCORES = {
    "classification": ("geometric-mean", "micro-accuracy", "macro-accuracy"),
    "regression": ("inverse-mse", "inverse-mae"),
    "count": ("inverse-mse", "inverse-mae"),
    "survival": ("concordance",),
}
DEAD_CLASS_RECALL = 0.001
LEAST_ERROR = 1e-12
MOST_ERROR = 1e100


def counts(score: str, target: Target, classes: list[int], outputs: Floats, rows: Rows) -> Floats:
    """Numerators and denominators: a column for each of the `classes`, or just one. A broken model does worst."""
    is_sound = bool(np.isfinite(outputs).all())
    outputs = outputs if is_sound else np.zeros_like(outputs)
    if target.task == "classification":
        totals = Classification(target).class_totals(outputs, rows)
        by_class = np.array([totals["hits"][classes] * is_sound, totals["rows"][classes]], np.float64)
        return by_class.sum(axis=1, keepdims=True) if score == "micro-accuracy" else by_class
    if target.task == "survival":
        concordant, comparable = concordance_totals(outputs[:, 0], rows.targets)[:2]
        return np.array([[concordant * is_sound], [comparable]])
    with np.errstate(over="ignore"):
        errors = np.abs((Count if target.task == "count" else Regression)(target).values(outputs) - rows.targets)
        total = np.sum(errors ** (2 if score == "inverse-mse" else 1))
    return np.array([[len(rows)], [min(total, MOST_ERROR) if is_sound else MOST_ERROR]], np.float64)


def columns(score: str, classes: list[int]) -> int:
    return len(classes) if score in ("geometric-mean", "macro-accuracy") else 1


def score_of(score: str, pooled: Floats) -> float:
    """Zero where it is undefined, so that such a model earns no weight."""
    above, below = pooled
    if score.startswith("inverse"):
        return 0.0 if not above[0] or below[0] >= MOST_ERROR else float(1 / max(below[0] / above[0], LEAST_ERROR))
    shares = above[below > 0] / below[below > 0]
    if not shares.any():
        return 0.0
    if score == "geometric-mean":
        return math.exp(np.log(np.where(shares > 0, shares, DEAD_CLASS_RECALL)).mean())
    return float(shares.mean())
