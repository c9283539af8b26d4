"""Approximate leave-one-out error (Rad and Maleki, 2020), which chooses the penalty with no per-fold sums.

From the pooled Hessian, a site works out how far one Newton step would move a person's prediction if that
person were left out. For least squares with one row a person, this is exact.
"""

import numpy as np
from msgspec import Struct

from hanse.arrays import Floats, Integers
from hanse.learning.exact.families import Cox, Slopes, chunks, row_products, with_intercept
from hanse.learning.exact.likelihood import SiteLikelihood

MOST_LEVERAGE = 1 - 1e-9
MOST_PEOPLE_HELD_OUT = 1000  # At a site.


class Candidates(Struct, frozen=True):
    """Penalties to try near the current fit. Candidate c's inverse Hessian is basis diag(spectra[c]) basis'."""

    coefficients: Floats
    basis: Floats
    spectra: Floats
    steps: Floats  # From the current fit to each candidate's, flattened.


def held_out_losses(site: SiteLikelihood, candidates: Candidates) -> Floats:
    eta, _ = site.predictor(candidates.coefficients)
    slopes = site.family.slopes(eta)
    design = _Design(site, slopes)
    subjects = site.rows.subjects.codes
    leverages = design.leverages(candidates) if site.width == 1 and subjects is None else None
    # What holding out adds is a smooth sum of positive terms, so where it is costly a share of the people shows it.
    stride = 1 if leverages is not None else 1 + site.rows.subjects.total // MOST_PEOPLE_HELD_OUT
    held_out = np.flatnonzero((np.arange(len(eta)) if subjects is None else subjects) % stride == 0)
    losses = []
    for index, step in enumerate(candidates.steps):
        change = design.times(step)
        residuals = slopes.residuals + slopes.times_hessian(change)
        if leverages is not None:
            pull = residuals * leverages[:, index, None]
        else:
            inverse = (candidates.basis * candidates.spectra[index]) @ candidates.basis.T
            pull = design.pull_of_own_subject(residuals, inverse, held_out, subjects)
        # Without the person the Hessian is flatter, by their share of the curvature in this direction.
        own, whole = (_by_subject(pull * other, subjects) for other in (slopes.times_hessian(pull), residuals))
        share = np.divide(own, whole, out=np.zeros_like(own), where=whole > 0)
        loss = site.family.loss(eta + change + pull / (1 - np.minimum(share, MOST_LEVERAGE)))
        losses.append(loss if stride == 1 else stride * loss - (stride - 1) * site.family.loss(eta + change))
    return np.array(losses)


class _Design:
    """The design matrix, less what the site's own intercept or baseline hazard would absorb."""

    def __init__(self, site: SiteLikelihood, slopes: Slopes) -> None:
        self._inputs, self._width = site.inputs, site.width
        size = site.width * (site.inputs.shape[1] + 1)
        self._own = np.zeros((site.width, site.width))
        self._absorbed = np.zeros((site.width, size))
        if site.offset_penalty is not None or isinstance(site.family, Cox):
            self._own = site.offset_covariance(slopes)
            units = (np.broadcast_to(unit, slopes.weights.shape) for unit in np.eye(site.width))
            design = with_intercept(site.inputs)
            self._absorbed = self._own @ np.array([(slopes.times_hessian(u).T @ design).ravel() for u in units])

    def times(self, step: Floats) -> Floats:
        matrix = step.reshape(self._width, -1)
        product: Floats = self._inputs @ matrix[:, 1:].T + (matrix[:, 0] - self._absorbed @ step)
        return product

    def leverages(self, candidates: Candidates) -> Floats:
        """For a single output, one pass over the rows serves all candidates."""
        leverages = np.empty((len(self._inputs), len(candidates.spectra)), order="F")
        for rows in chunks(len(self._inputs), self._absorbed.size):
            rotated = (with_intercept(self._inputs[rows]) - self._absorbed) @ candidates.basis
            leverages[rows] = rotated**2 @ candidates.spectra.T + self._own
        return leverages

    def pull_of_own_subject(
        self, residuals: Floats, inverse: Floats, held_out: Integers, subjects: Integers | None
    ) -> Floats:
        """How far each row's eta moves in a Newton step that undoes its own person's gradient."""
        pull = np.zeros_like(residuals)
        for rows in _whole_subjects(held_out, len(inverse), subjects):
            design = with_intercept(self._inputs[rows])
            people = None if subjects is None else np.unique(subjects[rows], return_inverse=True)[1]
            totals = _summed(residuals[rows], people)
            steps = (_summed(row_products(residuals[rows], design), people) - totals @ self._absorbed) @ inverse
            moved = np.einsum("nkp,np->nk", steps.reshape(len(design), self._width, -1), design)
            pull[rows] = moved - steps @ self._absorbed.T + totals @ self._own
        return pull


def _whole_subjects(rows: Integers, values_per_row: int, subjects: Integers | None) -> list[Integers]:
    """Chunks of rows that never part a person's rows."""
    order = rows if subjects is None else rows[np.argsort(subjects[rows], kind="stable")]
    people = order if subjects is None else subjects[order]
    cuts = np.unique(np.searchsorted(people, people[[chunk.start for chunk in chunks(len(rows), values_per_row)]]))
    return np.split(order, cuts)[1:]


def _summed(values: Floats, subjects: Integers | None) -> Floats:
    """For each row, the total over its person's rows."""
    if subjects is None:
        return values
    totals = np.zeros((subjects.max(initial=-1) + 1, values.shape[1]))
    np.add.at(totals, subjects, values)
    return totals[subjects]


def _by_subject(values: Floats, subjects: Integers | None) -> Floats:
    return _summed(values.sum(axis=1, keepdims=True), subjects)
