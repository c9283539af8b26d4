"""A site's side of a synchronous or semi-synchronous round."""

from dataclasses import replace

import numpy as np

from hanse.arrays import Named
from hanse.errors import ProtocolError
from hanse.federation.gradient.learner import GradientLearner
from hanse.federation.gradient.rows import rows_to_train, trains_on_validation_rows
from hanse.federation.gradient.updates import (
    CHANGE,
    Bits,
    are_bits_approved,
    forms_of,
    scaled,
    update_fields,
    with_unsent,
)
from hanse.federation.holdings import Finished, Holdings
from hanse.federation.messages import Question
from hanse.learning.gradient.fairness import emphasis_and_damping
from hanse.learning.gradient.job import Job, Trained
from hanse.learning.gradient.pacing import allowed_steps
from hanse.learning.gradient.robust import shrinkage
from hanse.secure.encoding import Field, Fields, Kind
from hanse.seeds import derive_seed

CONTROL, CONTROL_WEIGHT = "control of ", "weight of the control"
EMPHASIS, SHRUNK = "emphasis on the loss", "changes beyond the norm bound"


class Train(Question, frozen=True):
    round: int
    weights: Named
    shares: dict[str, float]
    steps: dict[str, int]
    control: Named | None = None  # SCAFFOLD's c.
    last_counted: dict[str, int] = {}  # The round, for sites that have been in one and carry something from it.
    common_reach: float | None = None  # FedNova: each site's change is stretched or shrunk to this.
    fairness: float = 0.0  # q-FedAvg's q.
    bits: Bits = {}
    norm_bound: float | None = None
    whole: float = 1.0  # The part of all sites' weight that the shares divide up.
    has_validation_rows: bool = False  # They are no longer needed as such, so they are trained on.
    turn: int | None = None  # The sum's number, where sites have already trained and shown their models.

    def training_round(self) -> int:
        return self.turn or self.round

    def steps_by_site(self) -> dict[str, int]:
        return {} if self.turn else self.steps

    @property
    def carries_update(self) -> bool:
        return True

    @property
    def is_plain(self) -> bool:
        """A site's answer is just its share of its change."""
        return (
            self.control is None and self.common_reach is None and not (self.fairness or self.bits or self.norm_bound)
        )

    def check(self, site: Holdings) -> None:
        learner, federation = site.learner(GradientLearner), site.settings.federation
        epochs = federation.lambda_ if federation.schedule == "semi-sync" else None
        is_implied = (
            federation.schedule != "async"
            and 1 <= self.round <= site.settings.training.rounds
            and 0 < self.shares.get(site.name, 0) <= 1
            and self.steps.get(site.name, 0)
            in allowed_steps(learner.recipe, rows_to_train(site.settings, site.counts), epochs)
            and (self.control is not None) == learner.recipe.corrects_drift
            and (self.common_reach is not None) == federation.step_correction
            and (self.fairness, self.norm_bound) == (federation.fairness, federation.norm_bound)
            and self.has_validation_rows == trains_on_validation_rows(site.settings, self.round)
            and self.turn in (None, 2 * self.round * (federation.weighting == "validation"))
            and are_bits_approved(self.bits, learner.trainer.network, site.settings)
        )
        if not is_implied:
            raise ProtocolError("The approved study has no such round.")
        learner.check_weights(self.weights)

    def fields(self) -> Fields:
        guess = max(self.shares.values())
        return {
            **update_fields(CHANGE, forms_of(self.weights), self.bits, guess),
            **update_fields(CONTROL, forms_of(self.control or {}), self.bits, guess),
            **({EMPHASIS: Field(Kind.SCALED, (2,))} if self.fairness else {}),
            **({SHRUNK: Field(Kind.COUNT)} if self.norm_bound else {}),
        }

    def answer(self, site: Holdings) -> Named:
        if self.turn is None:
            return self.contribution(site, site.learner(GradientLearner).trainer.train(self.job(site)))
        return self.contribution(site, replace(self.train_and_keep(site), work=None))

    def train_and_keep(self, site: Holdings) -> Trained:
        if site.finished is None or site.finished.job != self.round:
            trained = site.learner(GradientLearner).trainer.train(self.job(site))
            assert trained.work is not None
            site.finished = Finished(self.round, _copy(trained.change), trained.work, trained.mean_gradient)
        return Trained(_copy(site.finished.values), site.finished.mean_gradient, work=site.finished.work)

    def job(self, site: Holdings) -> Job:
        return self.fresh_job(site, site.carried_from(self.last_counted.get(site.name)))

    def fresh_job(self, site: Holdings, carried: Named | None = None) -> Job:
        """Without what it `carried`, as if the site had not trained before."""
        learner, own = site.learner(GradientLearner), carried or {}
        return Job(
            site.prepared.training_rows(self.has_validation_rows),
            self.weights,
            learner.recipe,
            learner.rate_in(self.round),
            derive_seed(site.settings.seed, "training", site.name, self.round),
            self.steps[site.name],
            self.control and {name: c - own.get(CONTROL + name, 0) for name, c in self.control.items()},
            measures_loss=bool(self.fairness),
        )

    def contribution(self, site: Holdings, trained: Trained) -> Named:
        learner, counted, site.work = site.learner(GradientLearner), self.last_counted.get(site.name), trained.work
        share, carried, trainable = (
            self.shares[site.name],
            site.carried_from(counted),
            learner.trainer.network.trainable,
        )
        state = {CONTROL + name: gradient for name, gradient in trained.mean_gradient.items()}
        # c is a weighted mean of the sites' controls, and a site's weight may have changed since it last sent its own.
        weight, last_weight = share * self.whole, float(carried.get(CONTROL_WEIGHT, 0.0))
        answer = {name: weight * new - last_weight * carried.get(name, 0) for name, new in state.items()}
        state[CONTROL_WEIGHT] = np.array(weight)

        rate, stretch, emphasis = learner.rate_in(self.round), 1.0, 1.0
        reach = learner.recipe.reach(self.steps[site.name], rate)
        if self.common_reach is not None:
            stretch = self.common_reach / reach
        if self.norm_bound is not None:
            factor = shrinkage(trained.change, trainable, self.norm_bound)
            stretch, answer[SHRUNK] = stretch * factor, np.array(factor < 1, np.int64)
        if trained.start_loss is not None:
            moved = {name: trained.change[name] for name in trainable}
            step_size = rate * reach if learner.recipe.optimizer == "sgd" else None
            emphasis, damping = emphasis_and_damping(self.fairness, trained.start_loss, moved, step_size)
            answer[EMPHASIS], state[EMPHASIS] = share * np.array([emphasis, damping]), np.array(emphasis)
        for name, change in trained.change.items():
            answer[CHANGE + name] = scaled(change, share * emphasis * (stretch if name in trainable else 1.0))

        if self.control is not None or self.bits:
            site.carry(counted, self.training_round(), state)
        return with_unsent(answer, carried, emphasis / float(carried.get(EMPHASIS, 1.0)))


def _copy(arrays: Named) -> Named:
    """A change may lie in the module's own memory, and is scaled in place."""
    return {name: own.copy() for name, own in arrays.items()}
