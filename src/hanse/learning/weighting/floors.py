"""Keeping weights from gathering on one site, whose own message the sum would then be."""

from collections.abc import Iterable, Mapping

import numpy as np

FEWEST_EFFECTIVE_SITES = 2.5  # More than two sites can reach, so three always count.


def effective_sites(weights: Iterable[float]) -> float:
    values = np.fromiter(weights, np.float64)
    return float((values / values.max()).sum() ** 2 / np.square(values / values.max()).sum())


def spread_out(weights: Mapping[str, float], fewest: float) -> dict[str, float]:
    """The heaviest are cut to one level, and no further than is needed. No site gains against a lighter one."""
    if effective_sites(weights.values()) >= fewest * (1 - 1e-9):
        return dict(weights)
    values = np.fromiter(weights.values(), np.float64)
    low, high = values.min(), values.max()
    for _ in range(60):
        middle = np.sqrt(low) * np.sqrt(high)
        low, high = (middle, high) if effective_sites(np.minimum(values, middle)) >= fewest else (low, middle)
    return {name: min(weight, float(low)) for name, weight in weights.items()}
