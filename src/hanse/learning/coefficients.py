"""A linear model's coefficients in the data's own units."""

from collections.abc import Collection

import numpy as np
from msgspec import Struct

from hanse.arrays import Floats
from hanse.data.schema import Schema

INTERCEPT = "intercept"


class Coefficient(Struct, frozen=True):
    estimate: float | None  # None for an input that others determine.
    std_error: float | None


def intercepts_in_data_units(schema: Schema, coefficients: Floats) -> list[float]:
    intercepts: list[float] = (schema.target.center + coefficients @ _to_intercept(schema)).tolist()
    return intercepts


def in_data_units(
    schema: Schema, coefficients: Floats, covariance: Floats | None = None, aliased: Collection[str] = ()
) -> dict[str, Coefficient]:
    """Among several classes, a name is 'input | class' and compares that class with the first."""
    target, terms = schema.target, coefficients.shape[1]
    to_intercept, factors = _to_intercept(schema), target.scale / schema.centers_and_scales()[1]
    intercepts = intercepts_in_data_units(schema, coefficients)
    table = {}
    for output, row in enumerate(coefficients):
        estimates = [intercepts[output], *(factors * row[1:])]
        errors = np.zeros(terms)
        if covariance is not None:
            own = covariance[output * terms : (output + 1) * terms, output * terms : (output + 1) * terms]
            # An intercept with no variance of its own was not estimated with the rest.
            intercept_variance = to_intercept @ own @ to_intercept if own[0, 0] else 0.0
            errors = np.sqrt(np.append(intercept_variance, factors**2 * np.diag(own)[1:]).clip(0))
        suffix = f" | {target.classes[output + 1]}" if len(coefficients) > 1 else ""
        entries = zip([INTERCEPT, *schema.input_names], estimates, errors, strict=True)
        for name, estimate, error in list(entries)[target.task == "survival" :]:
            table[name + suffix] = Coefficient(None if name in aliased else float(estimate), float(error) or None)
    return table


def _to_intercept(schema: Schema) -> Floats:
    centers, scales = schema.centers_and_scales()
    return np.array([1.0, *(-centers / scales)], np.float64) * schema.target.scale
