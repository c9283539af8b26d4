"""A linear model's coefficients, with what each one compares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from hanse.data.schema import Category, Number
from hanse.learning.coefficients import INTERCEPT, Coefficient
from hanse.models.metrics import Z95, Metric
from hanse.report.formatting import quoted
from hanse.report.record import Record

RATIOS = {"classification": "Odds ratio", "survival": "Hazard ratio", "count": "Rate ratio"}


@dataclass(frozen=True)
class Effect:
    name: str
    coefficient: Coefficient
    contrast: str = ""
    deviation: float | None = None  # The input's standard deviation, for a number that was scaled.
    is_intercept: bool = False

    @property
    def per_unit(self) -> Metric:
        return self._times(1.0)

    @property
    def comparable(self) -> Metric:
        return self._times(self.deviation or 1.0)

    def _times(self, factor: float) -> Metric:
        estimate, error = self.coefficient.estimate, self.coefficient.std_error
        if estimate is None or error is None:
            return Metric(estimate and factor * estimate)
        value, half = factor * estimate, factor * Z95 * error
        return Metric(value, value - half, value + half)


def effects(record: Record) -> list[Effect]:
    """In the model's order."""
    coefficients, classes = record.coefficients or {}, record.schema.target.classes
    if not coefficients:
        return []
    inputs = [(INTERCEPT, "", None), *_inputs(record)]
    suffixes = [f" | {label}" for label in classes[1:]] if len(classes) > 2 else [""]
    return [
        Effect(name + suffix, coefficients[name + suffix], contrast, deviation, is_intercept=place == 0)
        for suffix in suffixes
        for place, (name, contrast, deviation) in enumerate(inputs)
        if name + suffix in coefficients
    ]


def strongest(among: list[Effect], most: int) -> list[Effect]:
    estimated = [e for e in among if not e.is_intercept and e.coefficient.estimate is not None]
    return sorted(estimated, key=lambda effect: -abs(effect.comparable.value or 0))[:most]


def _inputs(record: Record) -> Iterator[tuple[str, str, float | None]]:
    """Each one's name, contrast and standard deviation."""
    if record.schema.tensor_shape is not None:
        yield from ((name, "per unit", None) for name in record.schema.input_names)
        return
    for feature in record.schema.features:
        if isinstance(feature, Number):
            is_zero_or_one = math.isclose(feature.scale**2, feature.center * (1 - feature.center))
            yield feature.column, "per unit", None if is_zero_or_one else feature.scale
        else:
            contrast = f"against {quoted(feature.labels[0])}" if isinstance(feature, Category) else ""
            yield from ((name, contrast, None) for name in feature.names)
