"""A site's side of asynchronous training: a job at its own pace, and then its part in a commit."""

from dataclasses import replace

import numpy as np

from hanse.arrays import Named
from hanse.errors import ProtocolError
from hanse.federation.gradient.learner import GradientLearner
from hanse.federation.gradient.rows import rows_to_train, trains_on_validation_rows
from hanse.federation.gradient.updates import CHANGE, Bits, Form, are_bits_approved, update_fields, with_unsent
from hanse.federation.holdings import Finished, Holdings
from hanse.federation.messages import Notice, Question
from hanse.learning.gradient.job import Job, Stopping, Work
from hanse.learning.gradient.mixing import finite_part, uses_cache
from hanse.learning.weighting.commit_rule import MOST_EPOCHS
from hanse.secure.encoding import Fields
from hanse.seeds import derive_seed
from hanse.study.settings import Settings

CACHED, CACHED_WEIGHT = "cached ", "weight in the cache"


def has_commit_rule(settings: Settings) -> bool:
    federation, training = settings.federation, settings.training
    is_open = training.local_epochs is None and training.local_steps is None
    return is_open and (federation.schedule, federation.weighting) == ("async", "validation")


class TrainAlone(Notice[Work], frozen=True):
    """The site keeps the outcome, and says only what it took."""

    job: int
    round: int
    weights: Named
    most_epochs: dict[str, int] = {}  # For the sites that choose for themselves when to stop.

    def apply(self, site: Holdings) -> Work:
        learner, settings = site.learner(GradientLearner), site.settings
        if settings.federation.schedule != "async" or not 1 <= self.round <= settings.training.rounds:
            raise ProtocolError("The approved study has no such round.")
        if site.finished is None or site.finished.job != self.job:
            learner.check_weights(self.weights)
            seed = derive_seed(settings.seed, "training", site.name, self.job + 1)
            job = Job(
                site.prepared.training_rows(trains_on_validation_rows(settings, self.round)),
                self.weights,
                learner.recipe,
                learner.rate_in(self.round),
                seed,
                learner.recipe.steps(rows_to_train(settings, site.counts)),
            )
            trained = learner.trainer.train(self._with_commit_rule(job, site), lambda: site.is_called_off)
            assert trained.work is not None
            is_whole = uses_cache(settings.federation.weighting)
            values = {
                name: np.asarray(change + (finite_part(self.weights[name]) if is_whole else 0))
                for name, change in trained.change.items()
            }
            site.finished = Finished(self.job, values, trained.work)
        return site.finished.work

    def _with_commit_rule(self, job: Job, site: Holdings) -> Job:
        if site.name not in self.most_epochs:
            return job
        federation, rows = site.settings.federation, site.prepared.rows.validation
        if not (has_commit_rule(site.settings) and len(rows) and 1 <= self.most_epochs[site.name] <= MOST_EPOCHS):
            raise ProtocolError("The approved study has no such round.")
        steps = self.most_epochs[site.name] * job.recipe.steps_per_epoch(len(job.rows))
        return replace(job, steps=steps, stopping=Stopping(rows, federation.commit_threshold, federation.commit_misses))


class Commit(Question, frozen=True):
    """With the cache, each site sends p w less its last p w. Without, it sends p times its change."""

    number: int
    jobs: dict[str, int]
    weights: dict[str, float]  # The sites' p.
    last_counted: dict[str, int]
    forms: dict[str, Form]
    bits: Bits
    is_cached: bool

    def training_round(self) -> int:
        return self.number

    @property
    def carries_update(self) -> bool:
        return True

    def check(self, site: Holdings) -> None:
        federation, network = site.settings.federation, site.learner(GradientLearner).trainer.network
        is_implied = (
            federation.schedule == "async"
            and 0 <= self.jobs.get(site.name, -1) < self.number
            and 0 < self.weights.get(site.name, 0) < 1e30
            and self.is_cached == uses_cache(federation.weighting)
            and are_bits_approved(self.bits, network, site.settings)
        )
        if not is_implied:
            raise ProtocolError("The approved study has no such round.")

    def fields(self) -> Fields:
        return update_fields(CHANGE, self.forms, self.bits, max(self.weights.values()), self.is_cached)

    def answer(self, site: Holdings) -> Named:
        values, weight = site.outcome_of(self.jobs[site.name]).values, self.weights[site.name]
        counted = self.last_counted.get(site.name)
        carried = site.carried_from(counted)
        state = {CACHED + name: own for name, own in values.items()} | {CACHED_WEIGHT: np.array(weight)}
        site.carry(counted, self.number, state if self.is_cached else {})
        with np.errstate(all="ignore"):  # What is not finite is refused when it is sent.
            update = {CHANGE + name: np.multiply(own, weight, dtype=np.float64) for name, own in values.items()}
            for name in values if CACHED_WEIGHT in carried else ():
                update[CHANGE + name] -= np.multiply(carried[CACHED + name], carried[CACHED_WEIGHT], dtype=np.float64)
            return with_unsent(update, carried)
