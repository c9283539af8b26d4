"""A site's side of a synchronous or semi-synchronous round."""

import numpy as np

from hanse.arrays import Named
from hanse.errors import ProtocolError
from hanse.federation.gradient.learner import GradientLearner
from hanse.federation.gradient.updates import (
    CHANGE,
    Bits,
    are_bits_approved,
    forms_of,
    scaled,
    update_fields,
    with_unsent,
)
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Question
from hanse.learning.gradient.fairness import emphasis_and_damping
from hanse.learning.gradient.job import Job, Trained
from hanse.learning.gradient.pacing import allowed_steps
from hanse.secure.encoding import Field, Fields, Kind
from hanse.seeds import derive_seed

CONTROL = "control of "
EMPHASIS = "emphasis on the loss"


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

    def training_round(self) -> int:
        return self.round

    def steps_by_site(self) -> dict[str, int]:
        return self.steps

    @property
    def is_plain(self) -> bool:
        """A site's answer is just its share of its change."""
        return self.control is None and self.common_reach is None and not (self.fairness or self.bits)

    def check(self, site: Holdings) -> None:
        learner, federation = site.learner(GradientLearner), site.settings.federation
        epochs = federation.lambda_ if federation.schedule == "semi-sync" else None
        is_implied = (
            federation.schedule != "async"
            and 1 <= self.round <= site.settings.training.rounds
            and 0 < self.shares.get(site.name, 0) <= 1
            and self.steps.get(site.name, 0) in allowed_steps(learner.recipe, len(site.prepared.rows.train), epochs)
            and (self.control is not None) == learner.recipe.corrects_drift
            and (self.common_reach is not None) == federation.step_correction
            and self.fairness == federation.fairness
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
        }

    def answer(self, site: Holdings) -> Named:
        return self.contribution(site, site.learner(GradientLearner).trainer.train(self.job(site)))

    def job(self, site: Holdings) -> Job:
        return self.fresh_job(site, site.carried_from(self.last_counted.get(site.name)))

    def fresh_job(self, site: Holdings, carried: Named | None = None) -> Job:
        """Without what it `carried`, as if the site had not trained before."""
        learner, own = site.learner(GradientLearner), carried or {}
        return Job(
            site.prepared.rows.train,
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
        answer = {name: share * (new - carried.get(name, 0)) for name, new in state.items()}

        rate, stretch, emphasis = learner.rate_in(self.round), 1.0, 1.0
        reach = learner.recipe.reach(self.steps[site.name], rate)
        if self.common_reach is not None:
            stretch = self.common_reach / reach
        if trained.start_loss is not None:
            moved = [trained.change[name] for name in trainable]
            step_size = rate * reach if learner.recipe.optimizer == "sgd" else None
            emphasis, damping = emphasis_and_damping(self.fairness, trained.start_loss, moved, step_size)
            answer[EMPHASIS], state[EMPHASIS] = share * np.array([emphasis, damping]), np.array(emphasis)
        for name, change in trained.change.items():
            answer[CHANGE + name] = scaled(change, share * emphasis * (stretch if name in trainable else 1.0))

        if self.control is not None or self.bits:
            site.carry(counted, self.round, state)
        return with_unsent(answer, carried, emphasis / float(carried.get(EMPHASIS, 1.0)))
