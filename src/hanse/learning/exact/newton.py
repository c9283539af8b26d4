"""What follows from the pooled curvature: the next step, aliased inputs, and the covariance."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hanse.arrays import Flags, Floats
from hanse.learning.exact.leave_one_out import Candidates
from hanse.learning.exact.likelihood import Curvature

ALIASED = 1e-10  # The share of an input's variance that earlier inputs leave unexplained.
FLAT = 1e-7  # Curvature along a step, relative to the start's, below which the optimum lies at infinity.


class Point(NamedTuple):
    coefficients: Floats
    curvature: Curvature


@dataclass(frozen=True)
class Objective:
    """The summed loss plus strength / 2 times the squared weights, over the coefficients that are free."""

    free: Flags  # Shaped like the coefficients. The others stay where they are.
    strength: float

    def penalty(self, coefficients: Floats) -> float:
        return self.strength * float(coefficients.ravel() @ self._ridge_gradient(coefficients)) / 2

    def step(self, point: Point) -> tuple[Floats, float]:
        """Newton's step, and its decrement: twice the fall in the objective that it promises."""
        gradient = self._gradient(point, self.strength)
        step = np.zeros(self.free.shape)
        step[self.free] = -np.linalg.solve(self._hessian(point), gradient)
        return step, -float(step[self.free] @ gradient)

    def covariance(self, point: Point) -> Floats:
        covariance = np.zeros((self.free.size, self.free.size))
        covariance[self._free_square] = np.linalg.inv(self._hessian(point))
        return covariance

    def candidates(self, point: Point, strengths: Floats) -> Candidates:
        """One basis makes both the Hessian and the penalty diagonal, and so serves every strength."""
        whitening = np.linalg.inv(np.linalg.cholesky(self._hessian(point))).T
        values, rotation = np.linalg.eigh(whitening.T @ self._ridge()[self._free_square] @ whitening)
        basis = np.zeros((self.free.size, len(values)))
        basis[self.free.ravel()] = whitening @ rotation
        spectra = 1 / (1 + np.outer(strengths - self.strength, np.clip(values, 0, 1 / self.strength)))
        gradients = np.array([self._gradient(point, strength) for strength in strengths])
        steps = -(gradients @ basis[self.free.ravel()] * spectra) @ basis.T
        return Candidates(point.coefficients, basis, spectra, steps)

    @property
    def _free_square(self) -> tuple[np.ndarray, ...]:
        return np.ix_(self.free.ravel(), self.free.ravel())

    def _class_coupling(self) -> Floats:
        """Among several classes, weights are penalised about their mean, so the reference class is not special."""
        width = len(self.free)
        return np.eye(width) - (0 if width == 1 else 1 / (width + 1))

    def _ridge(self) -> Floats:
        is_weight = np.arange(self.free.shape[1]) > 0
        return np.asarray(np.kron(self._class_coupling(), np.diag(is_weight)), np.float64)

    def _ridge_gradient(self, coefficients: Floats) -> Floats:
        gradient: Floats = self._class_coupling() @ coefficients
        gradient[:, 0] = 0
        return gradient.ravel()

    def _gradient(self, point: Point, strength: float) -> Floats:
        gradient: Floats = point.curvature.gradient + strength * self._ridge_gradient(point.coefficients)
        return gradient[self.free.ravel()]

    def _hessian(self, point: Point) -> Floats:
        hessian: Floats = (point.curvature.hessian + self.strength * self._ridge())[self._free_square]
        return hessian


def independent_terms(hessian: Floats, considered: Flags, scale: float) -> Flags:
    """The terms that earlier ones do not determine: Cholesky's factorisation, skipping each that they do.

    `scale` is the curvature of a standardised input, to tell a vanishing diagonal from rounding noise.
    """
    independent = np.zeros(len(considered), bool)
    factor = np.zeros((len(considered), len(considered)))
    for term in np.flatnonzero(considered):
        remainder = hessian[term, : len(considered)] - factor[:term, term] @ factor[:term]
        if remainder[term] > max(ALIASED * hessian[term, term], 1e-13 * scale):
            independent[term] = True
            factor[term] = remainder / np.sqrt(remainder[term])
    return independent


def along_parabola(here: Curvature, step: Floats) -> Curvature:
    """Squared error is quadratic, so its curvature anywhere follows with no further sum."""
    gradient = here.gradient + here.hessian @ step.ravel()
    return Curvature(max(here.loss + float((here.gradient + gradient) @ step.ravel()) / 2, 0.0), gradient, here.hessian)


def runs_to_infinity(step: Floats, now: Curvature, start: Curvature) -> bool:
    flat = step.ravel()
    return bool(flat @ now.hessian @ flat < FLAT * (flat @ start.hessian @ flat))
