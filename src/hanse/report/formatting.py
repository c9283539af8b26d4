"""Numbers and names as a reader sees them."""

import math
from collections.abc import Collection
from itertools import islice

from hanse.models.metrics import Metric

MINUS = "\N{MINUS SIGN}"
_FRACTIONS = ("auc", "c_index", "c_index_within_sites", "r2")
SHARES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity")


def number(value: float) -> str:
    """To three significant digits, or to the unit if that is finer."""
    if not math.isfinite(value):
        return "out of range"
    if not value:
        return "0"
    magnitude = math.floor(math.log10(abs(float(f"{value:.2e}")) if abs(value) < 1e9 else abs(value)))
    text = f"{value:,.{max(2 - magnitude, 0)}f}" if -5 < magnitude < 9 else f"{value:.2e}"
    return text.replace("-", MINUS)


def effect(metric: Metric, as_ratio: bool) -> list[str]:
    """A coefficient and its bounds, if it has any. For a ratio, they are its logarithm."""
    values = [value for value in (metric.value, metric.low, metric.high) if value is not None]
    if not as_ratio:
        return [number(value) for value in values]
    # Near 1, it is the later digits that carry the effect.
    largest = max(map(abs, values))
    decimals = 2 if largest > 0.1 else 3 if largest > 0.01 else 4
    return [_ratio(value, decimals) for value in values]


def percent(share: float) -> str:
    """Never rounded to none or to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def score(value: float, name: str) -> str:
    """A value of the metric with this name."""
    if name in SHARES:
        return percent(value)
    if name in _FRACTIONS and abs(value) < 10:
        return f"{value:.3f}".replace("-", MINUS)
    return number(value)


def interval(metric: Metric, name: str) -> str:
    if metric.low is None or metric.high is None:
        return ""
    return f"{score(metric.low, name)} to {score(metric.high, name)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def series(names: Collection[str], most: int = 5) -> str:
    """'a, b and c', or 'a, b and 7 more'."""
    parts = [*islice(names, most), *[f"{len(names) - most:,} more"] * (len(names) > most)]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def quoted(name: str) -> str:
    return f"“{name}”"


def _ratio(logarithm: float, decimals: int) -> str:
    if abs(logarithm) > math.log(1000):  # Checked first, since exp() could overflow.
        return ">1,000" if logarithm > 0 else "<0.001"
    ratio = math.exp(logarithm)
    return number(ratio) if ratio >= 10 else f"{ratio:.{decimals + (ratio < 0.1)}f}"
