"""One site's part of an exact fit."""

from typing import NamedTuple

import numpy as np

from hanse.arrays import Floats, Named
from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.learning.exact.families import Slopes, family_for, width_for, with_zero_column

MOST_OFFSET_STEPS = 100
TINY = 1e-300


class Curvature(NamedTuple):
    """The loss and its derivatives in the flattened coefficients. Adds up over sites."""

    loss: float
    gradient: Floats
    hessian: Floats


class SiteLikelihood:
    """With an `offset_penalty`, the site has an intercept of its own: the shared one plus an offset.

    The offset is solved for here, and what the site reports is the profile likelihood. The offset's own row
    of the Hessian would be this site's totals, so it is never sent.
    """

    def __init__(self, rows: Rows, target: Target, offset_penalty: float | None) -> None:
        self.rows = rows
        self.inputs: Floats = rows.inputs[:]
        self.family = family_for(target, rows.targets)
        self.offset_penalty = offset_penalty
        self.width = width_for(target)
        self.model_bytes = 8 * self.width * (self.inputs.shape[1] + 1)

    def loss(self, coefficients: Floats) -> float:
        eta, offset = self.predictor(coefficients)
        return self._penalised_loss(eta, offset)

    def curvature(self, coefficients: Floats) -> Curvature:
        eta, offset = self.predictor(coefficients)
        slopes = self.family.slopes(eta)
        gradient = np.column_stack([slopes.residuals.sum(axis=0), slopes.residuals.T @ self.inputs]).ravel()
        hessian = self.family.information(self.inputs, eta, slopes)
        if self.offset_penalty is not None:
            intercepts = slice(0, None, coefficients.shape[1])
            cross = hessian[intercepts]
            hessian = hessian - cross.T @ self.offset_covariance(slopes) @ cross
        return Curvature(self._penalised_loss(eta, offset), gradient, hessian)

    def intercept_curvature(self, coefficients: Floats) -> Curvature:
        """In one intercept shared by all sites, with no offsets and the other coefficients fixed."""
        eta = linear_predictor(self.inputs, coefficients)
        slopes = self.family.slopes(eta)
        return Curvature(self.family.loss(eta), slopes.residuals.sum(axis=0), _shift_hessian(slopes))

    def predictor(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Eta for the training rows, and the offset that it includes."""
        eta, offset = linear_predictor(self.inputs, coefficients), np.zeros(self.width)
        if self.offset_penalty is None:
            return eta, offset
        loss = self._penalised_loss(eta, offset)
        for _ in range(MOST_OFFSET_STEPS):
            slopes = self.family.slopes(eta + offset)
            gradient = slopes.residuals.sum(axis=0) + self.offset_penalty * offset
            step = -self.offset_covariance(slopes) @ gradient
            if -step @ gradient < 1e-20:
                break
            while not (trial := self._penalised_loss(eta + offset + step, offset + step)) <= loss + 1e-12 * abs(loss):
                step /= 2
            offset, loss = offset + step, trial
        return eta + offset, offset

    def offset_covariance(self, slopes: Slopes) -> Floats:
        # A class that the site lacks has no curvature left once its offset has run far down.
        hessian = _shift_hessian(slopes) + ((self.offset_penalty or 0.0) + TINY) * np.eye(self.width)
        return np.asarray(np.linalg.pinv(hessian, rcond=1e-13, hermitian=True), np.float64)

    def outputs(self, weights: Named, rows: Rows) -> Floats:
        coefficients = as_coefficients(weights)
        eta = linear_predictor(rows.inputs[:], coefficients)
        if self.offset_penalty is not None:
            eta += self.predictor(coefficients)[1]
        return eta if self.width == 1 else with_zero_column(eta)

    def own_weights(self, weights: Named) -> Named:
        if self.offset_penalty is None:
            return {}
        coefficients = as_coefficients(weights)
        coefficients[:, 0] += self.predictor(coefficients)[1]
        return {"bias": as_weights(coefficients)["bias"]}

    def _penalised_loss(self, eta: Floats, offset: Floats) -> float:
        return self.family.loss(eta) + (self.offset_penalty or 0.0) * float(offset @ offset) / 2


def linear_predictor(inputs: Floats, coefficients: Floats) -> Floats:
    return inputs @ coefficients[:, 1:].T + coefficients[:, 0]


def as_weights(coefficients: Floats) -> Named:
    """As torch.nn.Linear holds them. Among several classes, the first is the reference and has zeros."""
    full = coefficients if len(coefficients) == 1 else with_zero_column(coefficients.T).T
    return {"weight": full[:, 1:].copy(), "bias": full[:, 0].copy()}


def as_coefficients(weights: Named) -> Floats:
    full = np.column_stack([weights["bias"], weights["weight"]]).astype(np.float64)
    return full if len(full) == 1 else full[1:] - full[0]


def _shift_hessian(slopes: Slopes) -> Floats:
    """The Hessian in a shift of every row's eta."""
    hessian: Floats = np.diag(slopes.weights.sum(axis=0))
    return hessian if slopes.coupling is None else hessian - slopes.coupling.T @ slopes.coupling
