"""A site's side of the methods that need its model on its own: sealed for other sites, or open to the coordinator."""

import numpy as np
from msgspec import Struct

from hanse.arrays import Named
from hanse.errors import ProtocolError
from hanse.federation.gradient.parcels import Parcel, pack
from hanse.federation.gradient.train import Train
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice
from hanse.federation.sizes import needs_single_updates
from hanse.learning.gradient.job import Work
from hanse.learning.gradient.mixing import finite_part


class Shown(Struct, frozen=True):
    work: Work
    change: Named = {}
    parcel: Parcel | None = None


class TrainAndShow(Notice[Shown], frozen=True):
    """With `evaluators` the model is sealed for them, and kept for the next sum. Without, the change is open."""

    train: Train
    turn: int
    evaluators: list[str] | None

    @property
    def carries_update(self) -> bool:
        return self.evaluators is None

    def training_round(self) -> int:
        return self.turn

    def steps_by_site(self) -> dict[str, int]:
        return self.train.steps

    def large_reply_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.train.weights.values())

    def apply(self, site: Holdings) -> Shown:
        self.train.check(site)
        _check_approved(site, is_sealed=self.evaluators is not None)
        trained = self.train.train_and_keep(site)
        assert trained.work is not None
        if self.evaluators is None:
            return Shown(trained.work, change=trained.change)
        model = {name: np.asarray(finite_part(own) + trained.change[name]) for name, own in self.train.weights.items()}
        return Shown(trained.work, parcel=pack(site, model, self.evaluators, self.turn))


class ShowJob(Notice[Shown], frozen=True):
    """The model of an asynchronous job that is done."""

    turn: int
    jobs: dict[str, int]
    evaluators: list[str]
    model_bytes: int

    def training_round(self) -> int:
        return self.turn

    def large_reply_bytes(self) -> int:
        return self.model_bytes

    def apply(self, site: Holdings) -> Shown:
        _check_approved(site, is_sealed=True)
        finished = site.outcome_of(self.jobs.get(site.name))
        return Shown(finished.work, parcel=pack(site, finished.values, self.evaluators, self.turn))


def _check_approved(site: Holdings, is_sealed: bool) -> None:
    settings = site.settings
    is_plain = settings.federation.weighting == "validation" and settings.security.evaluation == "plain"
    if not (is_plain if is_sealed else needs_single_updates(settings)):
        raise ProtocolError("The approved study does not show a site's own model in this way.")
