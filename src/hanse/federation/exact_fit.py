"""Newton's method across sites. Every sum covers all sites and all their training rows."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hanse.arrays import Floats, Named
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.errors import HanseError, InputError, listed
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Question
from hanse.federation.method import AfterRound, Fit, shares_of
from hanse.federation.requests import Program, RoundDone
from hanse.federation.sites import Sites
from hanse.learning.coefficients import in_data_units
from hanse.learning.exact.families import width_for
from hanse.learning.exact.leave_one_out import Candidates, held_out_losses
from hanse.learning.exact.likelihood import Curvature, SiteLikelihood, as_weights
from hanse.learning.exact.newton import Objective, Point, along_parabola, independent_terms, runs_to_infinity
from hanse.secure.encoding import Field, Fields, Kind

# Newton decrements, which measure the distance from the optimum in squared standard errors.
CONVERGED, CLOSE, SAFE_TO_STEP = 1e-14, 1e-1, 1e-2
MOST_STEPS = 100
MOST_PENALTY_SEARCHES = 8
PENALTY_FACTORS = 10 ** (np.arange(-6, 7) / 4)
# A prior deviation of about 3 on a standardised log-odds. Weaker, and separable rows would give wild coefficients.
WEAKEST_PENALTY = 0.1
SITE_OFFSET_PENALTY = 1.0  # In a penalised fit, a standard normal prior on a site's offset.


class SeparationError(InputError):
    pass


class Loss(Question, frozen=True):
    coefficients: Floats

    def fields(self) -> Fields:
        return {"loss": Field(Kind.EXACT)}

    def answer(self, site: Holdings) -> Named:
        return {"loss": np.array(site.learner(SiteLikelihood).loss(self.coefficients))}


class Derivatives(Question, frozen=True):
    coefficients: Floats
    rows: int  # For a first guess at the scales.

    @property
    def size(self) -> int:
        return self.coefficients.size

    def curvature(self, site: SiteLikelihood) -> Curvature:
        return site.curvature(self.coefficients)

    def fields(self) -> Fields:
        return {
            "loss": Field(Kind.EXACT),
            "gradient": Field(Kind.SCALED, (self.size,), self.rows),
            "hessian": Field(Kind.SCALED, (self.size * (self.size + 1) // 2,), 4 * self.rows),
        }

    def answer(self, site: Holdings) -> Named:
        loss, gradient, hessian = self.curvature(site.learner(SiteLikelihood))
        return {
            "loss": np.array(loss),
            "gradient": gradient,
            "hessian": hessian[np.tri(self.size, dtype=bool)],
        }

    def pooled(self, sites: Sites) -> Program[Curvature]:
        totals = yield from sites.sum(self)
        hessian, lower = np.empty((self.size, self.size)), np.tri(self.size, dtype=bool)
        hessian[lower] = hessian.T[lower] = totals["hessian"]
        return Curvature(float(totals["loss"]), totals["gradient"], hessian)


class InterceptDerivatives(Derivatives, frozen=True):
    @property
    def size(self) -> int:
        return len(self.coefficients)

    def curvature(self, site: SiteLikelihood) -> Curvature:
        return site.intercept_curvature(self.coefficients)


class HeldOutLosses(Question, frozen=True):
    candidates: Candidates

    def fields(self) -> Fields:
        return {"losses": Field(Kind.EXACT, (len(self.candidates.steps),))}

    def answer(self, site: Holdings) -> Named:
        return {"losses": held_out_losses(site.learner(SiteLikelihood), self.candidates)}


@dataclass(frozen=True)
class ExactFit:
    schema: Schema
    l2: float | Literal["auto"]
    site_intercepts: bool = False
    tolerance: float = CONVERGED
    algorithm = "newton"

    def learner(self, training_rows: Rows) -> SiteLikelihood:
        offset_penalty = (0.0 if self.l2 == 0 else SITE_OFFSET_PENALTY) if self.site_intercepts else None
        return SiteLikelihood(training_rows, self.schema.target, offset_penalty)

    def state_dict(self, weights: Named) -> dict[str, Any]:
        return weights

    def fit(self, sites: Sites, after_round: AfterRound) -> Program[Fit]:
        target, rows = self.schema.target, sum(sites.rows("train").values())
        coefficients = np.zeros((width_for(target), self.schema.input_count + 1))
        coefficients[:, 0] = math.log(target.mean) if target.task == "count" else 0.0
        start = Point(coefficients, (yield from Derivatives(coefficients, rows).pooled(sites)))
        descent = _Descent(sites, self.schema, start, after_round)
        typical_curvature = max(float(np.mean(np.diag(start.curvature.hessian))), 1e-6)

        intercept_is_local = self.site_intercepts and self.l2 == 0
        wanted = np.arange(coefficients.shape[1]) >= (target.task == "survival" or intercept_is_local)
        used = wanted if self.l2 else independent_terms(start.curvature.hessian, wanted, typical_curvature)
        free = np.tile(used, (len(coefficients), 1))
        if self.l2 == "auto":
            objective = yield from descent.choose_penalty(Objective(free, 0.0), typical_curvature / rows)
        else:
            objective = Objective(free, self.l2 * rows)
        yield from descent.minimise(objective, self.tolerance)

        covariance = objective.covariance(descent.point)
        if target.task == "regression":
            estimated = np.sum(covariance * descent.point.curvature.hessian)
            estimated += len(sites.rows("train")) if intercept_is_local else 0
            covariance *= 2 * descent.point.curvature.loss / (rows - estimated) if rows > estimated + 0.5 else 0
        coefficients = descent.point.coefficients
        if intercept_is_local:
            coefficients = yield from _with_shared_intercept(sites, coefficients, rows)
        if intercept_is_local or not descent.rounds:
            yield from after_round(RoundDone(descent.rounds + 1, None, {}), as_weights(coefficients))

        aliased = [name for name, gone in zip(self.schema.input_names, (wanted & ~used)[1:], strict=True) if gone]
        return Fit(
            as_weights(coefficients),
            shares_of(sites.rows("train")),
            objective.strength / rows,
            descent.rounds + (intercept_is_local or not descent.rounds),
            in_data_units(self.schema, coefficients, covariance, aliased),
            [f"No coefficient for {listed(aliased)}: earlier inputs determine them."] if aliased else [],
        )


class _Descent:
    def __init__(self, sites: Sites, schema: Schema, start: Point, after_round: AfterRound) -> None:
        self._sites, self._schema, self._start, self._after_round = sites, schema, start, after_round
        self._rows = sum(sites.rows("train").values())
        self.point = start
        self.rounds = 0

    def minimise(self, objective: Objective, tolerance: float) -> Program[None]:
        for _ in range(MOST_STEPS):
            step, decrement = objective.step(self.point)
            if decrement < tolerance:
                return
            if not objective.strength and runs_to_infinity(step, self.point.curvature, self._start.curvature):
                raise self._separation(step)
            if decrement > SAFE_TO_STEP and self._schema.target.task != "regression":
                step = yield from self._shortened(objective, step, decrement)
            moved = self.point.coefficients + step
            if self._schema.target.task == "regression" and objective.strength:
                self.point = Point(moved, along_parabola(self.point.curvature, step))
            else:  # Asking again also corrects rounding, which matters where nothing is penalised.
                self.point = Point(moved, (yield from Derivatives(moved, self._rows).pooled(self._sites)))
            self.rounds += 1
            yield from self._after_round(RoundDone(self.rounds, None, {}), as_weights(moved))
        raise HanseError(f"The fit did not converge in {MOST_STEPS} steps. A larger 'model.l2' will help.")

    def choose_penalty(self, unpenalised: Objective, row_curvature: float) -> Program[Objective]:
        """Start where the inputs together would have an effect of about one, and move to the best nearby."""
        strength = 4 * row_curvature * self._schema.input_count
        weakest = 0.01 if self._schema.target.task == "regression" else min(WEAKEST_PENALTY, row_curvature)
        strongest = row_curvature * self._rows * 1000
        for _ in range(MOST_PENALTY_SEARCHES):
            objective = Objective(unpenalised.free, strength)
            yield from self.minimise(objective, CLOSE)
            strengths = np.unique(np.clip(strength * PENALTY_FACTORS, weakest, strongest))
            totals = yield from self._sites.sum(HeldOutLosses(objective.candidates(self.point, strengths)))
            best, losses = int(np.argmin(totals["losses"])), totals["losses"]
            here = int(np.argmin(np.abs(strengths - strength)))
            strength = float(strengths[best])
            if abs(best - here) <= 1 or losses[here] - losses[best] < 1e-6 * abs(losses[here]):
                break
        return Objective(unpenalised.free, strength)

    def _shortened(self, objective: Objective, step: Floats, decrement: float) -> Program[Floats]:
        """Try a step by its loss alone. Far from the optimum, a Hessian could be one extreme row's."""
        here = self.point.coefficients
        before = self.point.curvature.loss + objective.penalty(here)
        for _ in range(MOST_STEPS):
            loss = float((yield from self._sites.sum(Loss(here + step)))["loss"])
            if loss + objective.penalty(here + step) <= before - 1e-4 * decrement + 1e-13 * abs(before):
                break
            step, decrement = step / 2, decrement / 2
        return step

    def _separation(self, step: Floats) -> SeparationError:
        growth = np.abs(step[:, 1:]).max(axis=0)
        names = [self._schema.input_names[i] for i in np.argsort(-growth) if growth[i] >= growth.max() / 10]
        return SeparationError(
            f"There is perfect separation: {listed(names)} can predict the outcome of some rows without error, "
            "so with 'model.l2 = 0' the coefficients are infinite. Leave out or merge these inputs, or remove "
            "'model.l2' for a penalised fit."
        )


def _with_shared_intercept(sites: Sites, coefficients: Floats, rows: int) -> Program[Floats]:
    """When each site has its own intercept, the saved model still needs one for a site that is new."""
    for _ in range(MOST_STEPS):
        _, gradient, hessian = yield from InterceptDerivatives(coefficients, rows).pooled(sites)
        step = -np.linalg.solve(hessian, gradient)
        if -step @ gradient < CONVERGED:
            break
        coefficients = np.column_stack([coefficients[:, 0] + step / max(1, np.abs(step).max()), coefficients[:, 1:]])
    return coefficients
