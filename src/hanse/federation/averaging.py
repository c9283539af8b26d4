"""Synchronous rounds: sites train from the shared model, and their changes are averaged."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from hanse.arrays import Named
from hanse.data.rows import Rows
from hanse.errors import HanseError, InputError
from hanse.federation.evaluation import evaluate, why_withheld
from hanse.federation.local_training import CHANGE, CONTROL, CheckModel, GradientLearner, Train
from hanse.federation.method import AfterRound, Fit, shares_of
from hanse.federation.requests import Program, RoundDone
from hanse.federation.sites import MissingSiteError, Sites
from hanse.learning.coefficients import in_data_units
from hanse.learning.exact.likelihood import as_coefficients
from hanse.learning.gradient.recipe import Recipe
from hanse.learning.gradient.server import ServerOptimizer, ServerState
from hanse.secure.encoding import NotFiniteError
from hanse.seeds import generator
from hanse.study.settings import Settings

if TYPE_CHECKING:
    from hanse.learning.gradient.trainer import Trainer


class Best(Struct, frozen=True):
    round: int
    weights: Named
    validation_loss: float


class Progress(Struct, frozen=True):
    """All that the coordinator carries from one round to the next."""

    server: ServerState
    control: Named | None
    round: int = 0
    shares: dict[str, float] = {}
    last_counted: dict[str, int] = {}
    missing: dict[str, str] = {}  # From this round, and why.
    missed: dict[str, tuple[int, str]] = {}  # By site: how many rounds, and why the last.
    best: Best | None = None
    unvalidated: int = 0  # Rounds since the best.


@dataclass(frozen=True)
class Averaging:
    algorithm: str
    settings: Settings
    trainer: "Trainer"
    recipe: Recipe
    server: ServerOptimizer

    def learner(self, training_rows: Rows) -> GradientLearner:
        return GradientLearner(self.trainer, self.recipe, training_rows)

    def state_dict(self, weights: Named) -> dict[str, Any]:
        self.trainer.network.load(weights)
        return self.trainer.network.state()

    def fit(self, sites: Sites, after_round: AfterRound) -> Program[Fit]:
        training, network = self.settings.training, self.trainer.network
        if training.patience and (reason := why_withheld(sites, "validation")):
            raise InputError(f"'training.patience' needs validation rows. {reason}")
        yield from sites.tell(CheckModel(network.signature))
        progress = sites.begin_rounds(self._start())

        good = progress
        try:
            while True:
                progress = good = yield from self._scored(sites, progress, after_round)
                if self._is_last(progress):
                    return self._result(progress, None)
                progress = yield from self._round(sites, progress)
                # Before the scoring, which may take long, since this round can now be run only with the same sites.
                yield from sites.commit(progress)
        except NotFiniteError as error:
            return self._result(good, _diverged(error, good.round + 1))

    def _scored(self, sites: Sites, progress: Progress, after_round: AfterRound) -> Program[Progress]:
        training = self.settings.training
        if not progress.round:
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
        yield from after_round(RoundDone(progress.round, training.rounds, {}, progress.missing), weights)
        return progress

    def _start(self) -> Progress:
        network = self.trainer.network
        start = network.initial_weights()
        control = {name: np.zeros_like(start[name]) for name in network.trainable if self.recipe.corrects_drift}
        return Progress(ServerState(start), control or None)

    def _round(self, sites: Sites, progress: Progress) -> Program[Progress]:
        number, sizes = progress.round + 1, sites.rows("train")
        if self.settings.federation.weighting == "uniform":
            sizes = dict.fromkeys(sizes, 1)
        invited = self._sampled(list(sizes), number)
        shares = shares_of({name: sizes[name] for name in invited})
        last_counted = {name: progress.last_counted[name] for name in invited if name in progress.last_counted}
        quorum = min(len(invited), self.settings.federation.quorum or max(sites.fewest_sites, len(invited) // 2 + 1))

        weights, control = progress.server.weights, progress.control
        question = Train(number, weights, shares, control, last_counted)
        totals, members, missing = yield from sites.gather(question, shares, quorum)

        if missing:
            present = sum(shares[name] for name in members)
            totals = {name: total / present for name, total in totals.items()}
        change = {name: totals[CHANGE + name] for name in weights}
        server = self.server.step(progress.server, change, self.trainer.network.trainable, number)
        if control is not None:
            # c is the mean of c_i over all sites, also those that sat this round out.
            part = sum(sizes[name] for name in members) / sum(sizes.values())
            control = {name: np.asarray(c + part * totals[CONTROL + name], c.dtype) for name, c in control.items()}
        return replace(
            progress,
            server=server,
            control=control,
            round=number,
            missing=missing,
            shares=shares_of({name: sizes[name] for name in members}),
            last_counted=progress.last_counted | dict.fromkeys(members, number),
            missed=progress.missed
            | {name: (progress.missed.get(name, (0, ""))[0] + 1, why) for name, why in missing.items()},
        )

    def _sampled(self, names: list[str], number: int) -> list[str]:
        wanted = self.settings.federation.sites_per_round
        if wanted is None or wanted >= len(names):
            return names
        chosen = generator(self.settings.seed, "sites", number).choice(len(names), wanted, replace=False)
        return [names[index] for index in sorted(chosen)]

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

    def _result(self, progress: Progress, failure: HanseError | None) -> Fit:
        weights = progress.server.weights
        notes = [
            f"Site {name} was left out of {rounds} round{'s' * (rounds > 1)}. {why}"
            for name, (rounds, why) in progress.missed.items()
        ]
        if progress.best is not None:
            weights = progress.best.weights
            notes.append(f"The model is that of round {progress.best.round}, whose validation loss was lowest.")
        coefficients = None
        if self.settings.model.name == "linear":
            coefficients = in_data_units(self.trainer.network.schema, as_coefficients(weights))
        return Fit(weights, progress.shares, self.recipe.l2, progress.round, coefficients, notes, failure)


def _diverged(error: NotFiniteError, number: int) -> HanseError:
    return HanseError(
        f"Training diverged in round {number}: {error.cause} The last good model is kept. "
        "A lower 'training.learning_rate' usually helps.",
        site=error.site,
    )
