"""The likelihoods of one site's targets, as functions of the linear predictor `eta`.

`eta` has a row for each row of data and `width` columns: one, or one for each class but the first.
Coefficients are a matrix of `width` rows, each an intercept and then a weight for each input.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hanse.arrays import Array, Floats
from hanse.data.schema import Target
from hanse.models.risk_sets import RiskSets
from hanse.models.tasks.classification import log_softmax

VALUES_PER_CHUNK = 1 << 18
LARGEST_LOG_MEAN = 500.0  # Reached only by a trial step, which its huge loss then rules out.


class Slopes(NamedTuple):
    """A row's loss has the gradient `residuals` in eta, and the Hessian diag(weights) - outer(coupling)."""

    residuals: Floats
    weights: Floats
    coupling: Floats | None = None

    def times_hessian(self, changes: Floats) -> Floats:
        product = self.weights * changes
        if self.coupling is not None:
            product -= self.coupling * np.sum(self.coupling * changes, axis=1, keepdims=True)
        return product


class Family(ABC):
    @abstractmethod
    def loss(self, eta: Floats) -> float:
        """Minus the log-likelihood, up to a constant."""

    @abstractmethod
    def slopes(self, eta: Floats) -> Slopes: ...

    def information(self, inputs: Floats, eta: Floats, slopes: Slopes) -> Floats:
        """The loss's Hessian in the flattened coefficients."""
        width, terms = eta.shape[1], inputs.shape[1] + 1
        information = np.zeros((width * terms, width * terms))
        for rows in chunks(len(inputs), width * terms):
            design = with_intercept(inputs[rows])
            for output in range(width):
                own = slice(output * terms, (output + 1) * terms)
                information[own, own] += gram(design * np.sqrt(slopes.weights[rows, output, None]))
            if slopes.coupling is not None:
                information -= gram(row_products(slopes.coupling[rows], design))
        return information


class Gaussian(Family):
    def __init__(self, values: Floats) -> None:
        self._values = values[:, None]

    def loss(self, eta: Floats) -> float:
        return float(np.sum((eta - self._values) ** 2) / 2)

    def slopes(self, eta: Floats) -> Slopes:
        return Slopes(eta - self._values, np.ones_like(eta))


class Binomial(Family):
    def __init__(self, classes: Array) -> None:
        self._signs = 1.0 - 2.0 * classes[:, None]

    def loss(self, eta: Floats) -> float:
        against = self._signs * eta
        return float(np.maximum(against, 0).sum() + np.log1p(np.exp(-np.abs(against))).sum())

    def slopes(self, eta: Floats) -> Slopes:
        against = self._signs * eta
        odds = np.exp(-np.abs(against))
        wrong = np.where(against > 0, 1.0, odds) / (1 + odds)
        return Slopes(self._signs * wrong, odds / (1 + odds) ** 2)


class Multinomial(Family):
    def __init__(self, classes: Array, count: int) -> None:
        self._truth = classes[:, None] == np.arange(count)

    def loss(self, eta: Floats) -> float:
        return -float(log_softmax(with_zero_column(eta))[self._truth].sum())

    def slopes(self, eta: Floats) -> Slopes:
        probabilities = np.exp(log_softmax(with_zero_column(eta)))[:, 1:]
        return Slopes(probabilities - self._truth[:, 1:], probabilities, probabilities)


class Poisson(Family):
    def __init__(self, counts: Floats) -> None:
        self._counts = counts[:, None]

    def loss(self, eta: Floats) -> float:
        return float(np.sum(np.exp(np.minimum(eta, LARGEST_LOG_MEAN)) - self._counts * eta))

    def slopes(self, eta: Floats) -> Slopes:
        means = np.exp(np.minimum(eta, LARGEST_LOG_MEAN))
        return Slopes(means - self._counts, means)


class Cox(Family):
    """Each site has its own baseline hazard, which also takes the intercept's place."""

    def __init__(self, times_and_events: Floats) -> None:
        self._risk_sets = RiskSets(times_and_events)

    def loss(self, eta: Floats) -> float:
        return self._risk_sets.loss(eta[:, 0])

    def slopes(self, eta: Floats) -> Slopes:
        expected = self._risk_sets.expected_events(eta[:, 0])[:, None]
        return Slopes(expected - self._risk_sets.events[:, None], expected)

    def information(self, inputs: Floats, eta: Floats, slopes: Slopes) -> Floats:
        means = with_intercept(self._risk_sets.term_means(inputs, eta[:, 0]))
        return super().information(inputs, eta, slopes) - gram(means)


def family_for(target: Target, targets: Array) -> Family:
    match target.task:
        case "regression":
            return Gaussian((targets - target.center) / target.scale)
        case "count":
            return Poisson(targets)
        case "survival":
            return Cox(targets)
        case "classification":
            return Binomial(targets) if len(target.classes) == 2 else Multinomial(targets, len(target.classes))


def width_for(target: Target) -> int:
    return max(len(target.classes) - 1, 1)


def chunks(rows: int, values_per_row: int) -> Iterator[slice]:
    size = max(256, VALUES_PER_CHUNK // values_per_row)
    return (slice(start, start + size) for start in range(0, rows, size))


def with_intercept(inputs: Floats) -> Floats:
    design = np.empty((len(inputs), inputs.shape[1] + 1), order="F")
    design[:, 0], design[:, 1:] = 1.0, inputs
    return design


def with_zero_column(eta: Floats) -> Floats:
    return np.column_stack([np.zeros(len(eta)), eta])


def row_products(left: Floats, right: Floats) -> Floats:
    """Each row's outer product, flattened."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])


def gram(matrix: Floats) -> Floats:
    return matrix.T @ matrix
