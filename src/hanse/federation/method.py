"""What every way of fitting a model provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from hanse.arrays import Named
from hanse.data.rows import Rows
from hanse.errors import HanseError
from hanse.federation.holdings import Learner
from hanse.federation.requests import Program, RoundDone
from hanse.federation.sites import Sites
from hanse.learning.coefficients import Coefficient
from hanse.learning.weighting.trust import Trust

# Called with a round that has no scores yet, and the model to score if that is due.
AfterRound = Callable[[RoundDone, Named | None], Program[None]]


@dataclass(frozen=True)
class Fit:
    weights: Named
    shares: dict[str, float]  # Each site's weight in the last mix.
    l2: float
    rounds: int
    coefficients: dict[str, Coefficient] | None = None
    notes: list[str] = field(default_factory=list)
    failure: HanseError | None = None  # Why training stopped short. The weights are then the last good ones.
    trust: Trust = field(default_factory=Trust)


class Method(Protocol):
    @property
    def algorithm(self) -> str: ...

    def learner(self, training_rows: Rows) -> Learner: ...

    def fit(self, sites: Sites, after_round: AfterRound) -> Program[Fit]: ...

    def state_dict(self, weights: Named) -> dict[str, Any]:
        """The whole model's arrays or tensors under their torch names, those that never travel too."""


def unobserved(done: RoundDone, weights: Named | None) -> Program[None]:
    yield from ()


def shares_of(sizes: Mapping[str, float]) -> dict[str, float]:
    total = sum(sizes.values())
    return {name: size / total for name, size in sizes.items()}
