"""A site's side of a gradient round."""

import hashlib
from typing import TYPE_CHECKING

import numpy as np

from hanse.arrays import Array, Floats, Named
from hanse.data.rows import Rows
from hanse.errors import InputError, ProtocolError, listed
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice, Question
from hanse.learning.gradient.job import Job, Trained
from hanse.learning.gradient.recipe import Recipe
from hanse.secure.encoding import Field, Fields, Kind
from hanse.seeds import derive_seed

if TYPE_CHECKING:
    from hanse.learning.gradient.trainer import Trainer

CHANGE, CONTROL = "change of ", "control of "
MOST_VALUES_IN_64_BITS = 1 << 18  # A larger model's traffic matters more than bits beyond float32's.
FEWEST_ROWS_TO_REMEMBER = 256  # Fewer are scored in about the time that it takes to hash the weights.


class GradientLearner:
    def __init__(self, trainer: "Trainer", recipe: Recipe, rows: Rows) -> None:
        self.trainer, self.recipe, self.rate_unit = trainer, recipe, recipe.rate_unit(rows.inputs)
        self.model_bytes = sum(tensor.nbytes for tensor in trainer.network.travelling().values())
        self._last_scored: tuple[Rows, bytes, Floats] | None = None

    def outputs(self, weights: Named, rows: Rows) -> Floats:
        """The last are remembered, since the final metrics take several sums over the same outputs."""
        self.check_weights(weights)
        if len(rows) < FEWEST_ROWS_TO_REMEMBER:
            return self._compute_outputs(weights, rows)
        digest = b"".join(hashlib.sha256(weights[name].tobytes()).digest() for name in sorted(weights))
        last = self._last_scored
        if last is None or last[0] is not rows or last[1] != digest:
            last = self._last_scored = rows, digest, self._compute_outputs(weights, rows)
        return last[2].copy()

    def _compute_outputs(self, weights: Named, rows: Rows) -> Floats:
        self.trainer.network.load(weights)
        return self.trainer.network.outputs(rows.inputs)

    def check_weights(self, weights: Named) -> None:
        shapes = {name: tuple(tensor.shape) for name, tensor in self.trainer.network.travelling().items()}
        if shapes != {name: weight.shape for name, weight in weights.items()}:
            raise ProtocolError("The weights do not belong to the approved study's model.")

    def own_weights(self, weights: Named) -> Named:
        return {}


class CheckModel(Notice[None], frozen=True):
    is_standing = True
    signature: dict[str, str]

    def apply(self, site: Holdings) -> None:
        own = site.learner(GradientLearner).trainer.network.signature
        differing = [name for name in own | self.signature if own.get(name) != self.signature.get(name)]
        if differing:
            raise InputError(f"The model built here differs from the coordinator's in {listed(differing)}.")


class Train(Question, frozen=True):
    round: int
    weights: Named
    shares: dict[str, float]
    control: Named | None  # SCAFFOLD's c.
    last_counted: dict[str, int]  # The round, for sites that have been in one.

    def training_round(self) -> int:
        return self.round

    def check(self, site: Holdings) -> None:
        learner = site.learner(GradientLearner)
        is_implied = (
            1 <= self.round <= site.settings.training.rounds
            and 0 < self.shares.get(site.name, 0) <= 1
            and (self.control is not None) == learner.recipe.corrects_drift
        )
        if not is_implied:
            raise ProtocolError("The approved study has no such round.")
        learner.check_weights(self.weights)

    def fields(self) -> Fields:
        is_large = sum(weight.size for weight in self.weights.values()) > MOST_VALUES_IN_64_BITS
        guess = max(self.shares.values())
        return {
            prefix + name: Field(Kind.COMPACT if is_large and a.dtype == np.float32 else Kind.SCALED, a.shape, guess)
            for prefix, arrays in ((CHANGE, self.weights), (CONTROL, self.control or {}))
            for name, a in arrays.items()
        }

    def answer(self, site: Holdings) -> Named:
        return self.contribution(site, site.learner(GradientLearner).trainer.train(self.job(site)))

    def job(self, site: Holdings) -> Job:
        return self.fresh_job(site, self._own_control(site))

    def fresh_job(self, site: Holdings, own: Named | None = None) -> Job:
        """Without `own`, as if the site had not trained before."""
        learner, own = site.learner(GradientLearner), own or {}
        return Job(
            site.prepared.rows.train,
            self.weights,
            learner.recipe,
            learner.rate_unit * learner.recipe.learning_rate.in_round(self.round),
            derive_seed(site.settings.seed, "training", site.name, self.round),
            None if self.control is None else {name: c - own.get(name, 0) for name, c in self.control.items()},
        )

    def contribution(self, site: Holdings, trained: Trained) -> Named:
        share, own = self.shares[site.name], self._own_control(site)
        if self.control is not None:
            counted = self.last_counted.get(site.name, 0)
            site.controls = {counted: own, self.round: trained.mean_gradient}
        return {
            **{CHANGE + name: _scaled(change, share) for name, change in trained.change.items()},
            **{CONTROL + name: share * (new - own.get(name, 0)) for name, new in trained.mean_gradient.items()},
        }

    def _own_control(self, site: Holdings) -> Named:
        counted = self.last_counted.get(site.name)
        if self.control is None or counted is None:
            return {}
        if counted not in site.controls:
            raise InputError(f"The site has lost its SCAFFOLD state from round {counted}.")
        return site.controls[counted]


def _scaled(change: Array, share: float) -> Array:
    """In place where it can be, since the change may be as large as memory allows."""
    scaled: Array = np.multiply(change, share, out=change if change.dtype.kind == "f" else None)
    return scaled
