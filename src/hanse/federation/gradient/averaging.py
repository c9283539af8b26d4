"""Training by gradients, round after round: scoring, early stopping and the result. A schedule runs each round."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from msgspec.structs import replace

from hanse.arrays import Named
from hanse.data.rows import Rows
from hanse.errors import HanseError, InputError
from hanse.federation.evaluation import evaluate, why_withheld
from hanse.federation.gradient.apart import Apart
from hanse.federation.gradient.learner import CheckModel, GradientLearner
from hanse.federation.gradient.merit import Merit, merit_for, weighs_by_merit
from hanse.federation.gradient.progress import Best, Progress
from hanse.federation.gradient.together import Together
from hanse.federation.gradient.updates import coarse_arrays
from hanse.federation.gradient.validation import Validation
from hanse.federation.method import AfterRound, Fit
from hanse.federation.requests import Program, RoundDone
from hanse.federation.sites import MissingSiteError, Sites
from hanse.learning.coefficients import in_data_units
from hanse.learning.exact.likelihood import as_coefficients
from hanse.learning.gradient.recipe import Recipe
from hanse.learning.gradient.server import ServerOptimizer, ServerState
from hanse.secure.encoding import NotFiniteError
from hanse.study.settings import Settings

if TYPE_CHECKING:
    from hanse.learning.gradient.trainer import Trainer
    from hanse.models.network import Network


class Schedule(Protocol):
    def begin(self, sites: Sites, progress: Progress) -> Program[Progress]: ...

    def round(self, sites: Sites, progress: Progress) -> Program[Progress]:
        """It commits before it returns, since a sum that has opened may be run again only with the same sites."""


@dataclass(frozen=True)
class Averaging:
    algorithm: str
    settings: Settings
    trainer: "Trainer"
    scorer: "Network"
    recipe: Recipe
    server: ServerOptimizer

    def learner(self, training_rows: Rows) -> GradientLearner:
        return GradientLearner(self.trainer, self.scorer, self.recipe, training_rows)

    def state_dict(self, weights: Named) -> dict[str, Any]:
        self.trainer.network.load(weights)
        return self.trainer.network.state()

    def fit(self, sites: Sites, after_round: AfterRound) -> Program[Fit]:
        training, network = self.settings.training, self.trainer.network
        if training.patience and (reason := why_withheld(sites, "validation")):
            raise InputError(f"'training.patience' needs validation rows. {reason}")
        yield from sites.tell(CheckModel(network.signature))
        merit = yield from merit_for(sites, self.settings, network.schema, network.trainable)
        progress, schedule = sites.begin_rounds(self._start()), self._schedule(merit.validation)
        if not self._is_last(progress):
            progress = yield from schedule.begin(sites, progress)

        good = progress
        try:
            while True:
                progress = good = yield from self._scored(sites, progress, merit, after_round)
                if self._is_last(progress):
                    return self._result(progress, merit.notes(progress), None)
                progress = yield from schedule.round(sites, progress)
        except NotFiniteError as error:
            return self._result(good, [], _diverged(error, good.round + 1))

    def _scored(self, sites: Sites, progress: Progress, merit: Merit, after_round: AfterRound) -> Program[Progress]:
        training = self.settings.training
        if progress.round == progress.reviewed or progress.is_mid_round:
            return progress
        if training.patience:
            progress = yield from self._validated(sites, progress)
        # Scoring takes every site, so by default it comes as often as each site takes part.
        every = (
            training.evaluate_every
            or math.ceil(len(sites.names) / (self.settings.federation.sites_per_round or math.inf))
            or 1
        )
        is_due = self._is_last(progress) or progress.round % every == 0
        weights = progress.server.weights if is_due and not progress.missing else None
        shares = progress.shares if weighs_by_merit(self.settings) else {}
        yield from after_round(RoundDone(progress.round, training.rounds, {}, progress.missing, shares), weights)
        return (yield from merit.after_round(sites, progress))

    def _start(self) -> Progress:
        network = self.trainer.network
        start = network.initial_weights()
        control = {name: np.zeros_like(start[name]) for name in network.trainable if self.recipe.corrects_drift}
        return Progress(ServerState(start), control or None)

    def _schedule(self, validation: Validation | None) -> Schedule:
        network, federation = self.trainer.network, self.settings.federation
        coarse = coarse_arrays(network, self.settings)
        if federation.schedule == "async":
            return Apart(self.settings, self.recipe, coarse, validation)
        return Together(self.settings, self.recipe, self.server, network.trainable, coarse, validation)

    def _validated(self, sites: Sites, progress: Progress) -> Program[Progress]:
        weights, target = progress.server.weights, self.trainer.network.schema.target
        try:
            loss = (yield from evaluate(sites, target, weights, "validation", in_full=False))["loss"]
        except MissingSiteError:
            # Such a round says nothing about progress, so it does not count towards stopping.
            return replace(progress, unvalidated=progress.unvalidated + 1)
        if loss.value is None:
            raise InputError(f"'training.patience' cannot use these validation rows. {loss.remark}")
        if loss.value < (progress.best.validation_loss if progress.best else math.inf):
            return replace(progress, best=Best(progress.round, weights, loss.value), unvalidated=0)
        return progress

    def _is_last(self, progress: Progress) -> bool:
        training, best = self.settings.training, progress.best
        idle_rounds = progress.round - best.round - progress.unvalidated if best else 0
        return progress.round >= training.rounds or idle_rounds >= (training.patience or math.inf)

    def _result(self, progress: Progress, notes: list[str], failure: HanseError | None) -> Fit:
        weights = progress.server.weights
        notes = notes + [
            f"Site {name} was left out of {rounds} round{'s' * (rounds > 1)}. {why}"
            for name, (rounds, why) in progress.missed.items()
        ]
        if progress.shrunk:
            notes.append(
                f"{progress.shrunk:,} of the sites' changes were beyond 'federation.norm_bound', and were shrunk to it."
            )
        if progress.best is not None:
            weights = progress.best.weights
            notes.append(f"The model is that of round {progress.best.round}, whose validation loss was lowest.")
        coefficients = None
        if self.settings.model.name == "linear":
            coefficients = in_data_units(self.trainer.network.schema, as_coefficients(weights))
        return Fit(
            weights,
            progress.shares,
            self.recipe.l2,
            progress.round,
            coefficients,
            notes,
            failure,
            progress.trust,
        )


def _diverged(error: NotFiniteError, number: int) -> HanseError:
    return HanseError(
        f"Training diverged in round {number}: {error.cause} The last good model is kept. "
        "A lower 'training.learning_rate' usually helps.",
        site=error.site,
    )
