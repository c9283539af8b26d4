"""A figure with its 95% interval, or the reason why there is none."""

import math

from msgspec import Struct

Z95 = 1.959963984540054


class Metric(Struct, frozen=True, omit_defaults=True):
    value: float | None
    low: float | None = None
    high: float | None = None
    remark: str | None = None  # Why it is undefined, or what it covers.


Scores = dict[str, Metric]


def undefined(reason: str) -> Metric:
    return Metric(None, remark=reason)


def proportion(hits: float, rows: float, if_no_rows: str) -> Metric:
    """With Wilson's interval, which holds up near 0 and 1."""
    if not rows:
        return undefined(if_no_rows)
    share, spread = hits / rows, Z95**2 / rows
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * (share * (1 - share) + spread / 4)) / (1 + spread)
    return Metric(float(share), max(0.0, float(middle - half)), min(1.0, float(middle + half)))


def normal(value: float, variance: float, least: float = -math.inf, most: float = math.inf) -> Metric:
    half = Z95 * math.sqrt(max(variance, 0.0))
    return Metric(float(value), max(least, float(value - half)), min(most, float(value + half)))


def ranking(value: float, variance: float) -> Metric:
    """For an AUC or a C-index: normal on the logit scale, so that the interval stays inside 0 to 1."""
    if not 0 < value < 1:
        return Metric(float(value), remark="The order is perfect in these rows, which gives no interval.")
    if variance <= 0:
        return Metric(float(value), remark="The model gives all these rows one score.")
    logit = math.log(value / (1 - value))
    half = Z95 * math.sqrt(variance) / (value * (1 - value))
    low, high = ((1 + math.tanh(bound / 2)) / 2 for bound in (logit - half, logit + half))
    return Metric(float(value), low, high)


def mean(total: float, total_of_squares: float, rows: float) -> Metric:
    """Of values that are never negative."""
    value = total / rows
    if rows < 2:
        return Metric(float(value))
    return normal(value, (total_of_squares / rows - value**2) / (rows - 1), least=0.0)
