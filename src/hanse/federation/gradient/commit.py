"""A site's side of asynchronous training: a job at its own pace, and then its part in a commit."""

import numpy as np

from hanse.arrays import Named
from hanse.errors import InputError, ProtocolError
from hanse.federation.gradient.learner import GradientLearner
from hanse.federation.gradient.updates import CHANGE, Bits, Form, are_bits_approved, update_fields, with_unsent
from hanse.federation.holdings import Finished, Holdings
from hanse.federation.messages import Notice, Question
from hanse.learning.gradient.job import Job, Work
from hanse.learning.gradient.mixing import finite_part, uses_cache
from hanse.secure.encoding import Fields
from hanse.seeds import derive_seed

CACHED, CACHED_WEIGHT = "cached ", "weight in the cache"


class TrainAlone(Notice[Work], frozen=True):
    """The site keeps the outcome, and says only what it took."""

    job: int
    round: int
    weights: Named

    def apply(self, site: Holdings) -> Work:
        learner, settings, rows = site.learner(GradientLearner), site.settings, site.prepared.rows.train
        if settings.federation.schedule != "async" or not 1 <= self.round <= settings.training.rounds:
            raise ProtocolError("The approved study has no such round.")
        if site.finished is None or site.finished.job != self.job:
            learner.check_weights(self.weights)
            seed = derive_seed(settings.seed, "training", site.name, self.job + 1)
            job = Job(
                rows, self.weights, learner.recipe, learner.rate_in(self.round), seed, learner.recipe.steps(len(rows))
            )
            trained = learner.trainer.train(job, lambda: site.is_called_off)
            assert trained.work is not None
            is_whole = uses_cache(settings.federation.weighting)
            values = {
                name: np.asarray(change + (finite_part(self.weights[name]) if is_whole else 0))
                for name, change in trained.change.items()
            }
            site.finished = Finished(self.job, values, trained.work)
        return site.finished.work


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

    def check(self, site: Holdings) -> None:
        federation, network = site.settings.federation, site.learner(GradientLearner).trainer.network
        is_implied = (
            federation.schedule == "async"
            and 0 <= self.jobs.get(site.name, -1) < self.number
            and 0 < self.weights.get(site.name, 0) <= 1
            and self.is_cached == uses_cache(federation.weighting)
            and are_bits_approved(self.bits, network, site.settings)
        )
        if not is_implied:
            raise ProtocolError("The approved study has no such round.")

    def fields(self) -> Fields:
        return update_fields(CHANGE, self.forms, self.bits, max(self.weights.values()), self.is_cached)

    def answer(self, site: Holdings) -> Named:
        if site.finished is None or site.finished.job != self.jobs[site.name]:
            raise InputError("The site has lost the outcome of its training.")
        values, weight, counted = site.finished.values, self.weights[site.name], self.last_counted.get(site.name)
        carried = site.carried_from(counted)
        state = {CACHED + name: own for name, own in values.items()} | {CACHED_WEIGHT: np.array(weight)}
        site.carry(counted, self.number, state if self.is_cached else {})
        with np.errstate(all="ignore"):  # What is not finite is refused when it is sent.
            update = {CHANGE + name: np.multiply(own, weight, dtype=np.float64) for name, own in values.items()}
            for name in values if CACHED_WEIGHT in carried else ():
                update[CHANGE + name] -= np.multiply(carried[CACHED + name], carried[CACHED_WEIGHT], dtype=np.float64)
            return with_unsent(update, carried)
