"""The AUC from histograms whose bins each hold several people.

A fine histogram by class would tell anyone who knows a person's inputs, and so their score, which class they
are in. So scores are first counted without their classes, and the bins merged until none is small.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

from hanse.arrays import Floats, Integers
from hanse.models import metrics
from hanse.models.metrics import Metric

MOST_BINS = 2048


def first_edges(mean: float, deviation: float, bins: int) -> Floats:
    """Edges that would give equal bins if the scores were normal."""
    return mean + deviation * _normal_quantiles(bins)


@cache
def _normal_quantiles(bins: int) -> Floats:
    return np.array([NormalDist().inv_cdf(place / bins) for place in range(1, bins)])


def bins_of(scores: Floats, edges: Floats) -> Integers:
    return np.searchsorted(edges, scores)


def merged_edges(edges: Floats, people: Floats, fewest: int) -> Floats:
    kept, held, remaining = [], 0.0, float(people.sum())
    for edge, count in zip(edges, people, strict=False):
        held, remaining = held + count, remaining - count
        if min(held, remaining) >= fewest:
            kept.append(edge)
            held = 0.0
    return np.array(kept)


def auc_and_variance(negatives: Floats, positives: Floats) -> tuple[float, float]:
    """Pairs within a bin count as half. The variance is DeLong's."""
    negative_count, positive_count = negatives.sum(), positives.sum()
    negatives_below = (np.cumsum(negatives) - negatives / 2) / negative_count
    positives_above = 1 - (np.cumsum(positives) - positives / 2) / positive_count
    auc = positives @ negatives_below / positive_count
    variance = sum(
        counts @ (placements - auc) ** 2 / (total * max(total - 1, 1))
        for counts, placements, total in (
            (positives, negatives_below, positive_count),
            (negatives, positives_above, negative_count),
        )
    )
    return float(auc), float(variance)


def mean_auc(histograms: list[Floats]) -> Metric:
    """Over classes, each against the rest. A histogram's rows are the negatives and the positives."""
    aucs, variances = zip(*(auc_and_variance(*histogram) for histogram in histograms), strict=True)
    # The classes share their rows. Averaging deviations, not variances, holds whatever their correlation.
    return metrics.ranking(float(np.mean(aucs)), float(np.mean(np.sqrt(variances)) ** 2))
