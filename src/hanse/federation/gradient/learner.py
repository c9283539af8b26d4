"""A gradient method's side at one site."""

import hashlib
from typing import TYPE_CHECKING

from hanse.arrays import Floats, Named
from hanse.data.rows import Rows
from hanse.errors import InputError, ProtocolError, listed
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice
from hanse.learning.gradient.recipe import Recipe

if TYPE_CHECKING:
    from hanse.learning.gradient.trainer import Trainer
    from hanse.models.network import Network

FEWEST_ROWS_TO_REMEMBER = 256  # Fewer are scored in about the time that it takes to hash the weights.


class GradientLearner:
    def __init__(self, trainer: "Trainer", scorer: "Network", recipe: Recipe, rows: Rows) -> None:
        """`scorer` is the trainer's network, unless the site must score while it trains."""
        self.trainer, self.recipe, self.rate_unit = trainer, recipe, recipe.rate_unit(rows.inputs)
        self.model_bytes = sum(tensor.nbytes for tensor in trainer.network.travelling().values())
        self.scorer = scorer
        self._last_scored: tuple[Rows, bytes, Floats] | None = None

    def rate_in(self, round_number: int) -> float:
        return self.rate_unit * self.recipe.learning_rate.in_round(round_number)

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
        self.scorer.load(weights)
        return self.scorer.outputs(rows.inputs)

    def check_weights(self, weights: Named) -> None:
        shapes = {name: tuple(tensor.shape) for name, tensor in self.scorer.travelling().items()}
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
