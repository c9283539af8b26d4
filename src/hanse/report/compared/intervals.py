"""A mean over seeds, with Student's 95% interval."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

import numpy as np

from hanse.models.metrics import Metric


def over_seeds(values: Sequence[float]) -> Metric:
    """Seeds that agree to rounding give no interval, since one of no width would claim certainty."""
    mean = statistics.fmean(values)
    if max(values) - min(values) <= 1e-12 * abs(mean):
        return Metric(mean)
    half = t_quantile(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return Metric(mean, mean - half, mean + half)


@cache
def t_quantile(degrees: int) -> float:
    """The 97.5% point. With t = sqrt(degrees) tan(angle), the density is a power of the angle's cosine."""
    edges = np.linspace(0, math.pi / 2, 100_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
