"""METIS's rules for mixing updates that come at different times.

AsyncFedAvg and FedRec keep a cache: the model is the weighted mean of every site's latest. Only the sums are kept, as
each site sends the difference from its last term. FedAsync moves the model part of the way to the new one.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from hanse.arrays import Array, Named

FEDASYNC_RATE = 0.5


def uses_cache(weighting: str) -> bool:
    return weighting != "staleness"


def finite_part(weights: Array) -> Array:
    """An attention mask holds infinities, which never change and cannot be summed."""
    return weights if np.isfinite(weights).all() else np.where(np.isinf(weights), 0, weights)


class Mixing(Struct):
    weighting: str
    sizes: dict[str, float]  # Shares of the rows, equal ones, or what the sites have earned.
    steps: dict[str, int]  # In each of a site's jobs.
    updates: int = 0
    batches: int = 0
    # At each site's last update: the updates with it, the others' batches before it, and its weight.
    last: dict[str, tuple[int, int, float]] = {}
    cache: Named = {}  # The sum of p w, in float64.
    cached_weight: float = 0.0

    @classmethod
    def of(cls, weighting: str, rows: Mapping[str, int], steps: dict[str, int]) -> "Mixing":
        total = sum(rows.values())
        sizes = {name: 1 / len(rows) if weighting == "uniform" else count / total for name, count in rows.items()}
        return cls(weighting, sizes, steps)

    @property
    def uses_cache(self) -> bool:
        return uses_cache(self.weighting)

    def weights(self, members: Sequence[str]) -> dict[str, float]:
        """Of sites that commit together. Each counts the others as having come just before it."""
        updates, batches = self._counts_after(members)
        last = {name: self.last.get(name, (0, 0, 0.0)) for name in members}
        if self.weighting == "recency":
            # At the least the other members' batches, or a large site's first update would outweigh its buffer.
            missed = {
                n: max(batches - self.steps[n] - last[n][1], batches - self.batches) - self.steps[n] for n in members
            }
            return {name: count**-0.5 if count > 0 else 1.0 for name, count in missed.items()}
        if self.weighting == "staleness":
            rates = {name: FEDASYNC_RATE / math.sqrt(updates - last[name][0] + 1) for name in members}
            # Together they leave as much of the old model as they would one after another.
            moved = (1 - math.prod(1 - rate for rate in rates.values())) / sum(rates.values())
            return {name: moved * rate for name, rate in rates.items()}
        return {name: self.sizes[name] for name in members}

    def influences(self, members: Sequence[str]) -> dict[str, float]:
        """How much each would count in their sum, which also takes its last term out of the cache."""
        taken_out = {name: self.last[name][2] for name in members if self.uses_cache and name in self.last}
        return {name: max(weight, taken_out.get(name, 0.0)) for name, weight in self.weights(members).items()}

    def staleness(self, name: str) -> int:
        """The batches that others have sent since the site's last update."""
        return self.batches - (self.last[name][1] + self.steps[name] if name in self.last else 0)

    def mix(self, model: Named, weights: dict[str, float], total: Named, bases: Mapping[str, Named]) -> Named:
        """The next model, from the sum of the members' updates. `bases` are the models that they began from."""
        self.updates, self.batches = self._counts_after(list(weights))
        for name, weight in weights.items():
            self.cached_weight += weight - self.last.get(name, (0, 0, 0.0))[2]
            self.last[name] = self.updates, self.batches - self.steps[name], weight
        if self.uses_cache:
            self.cache = {key: np.asarray(self.cache.get(key, 0.0) + total[key]) for key in model}
            return {key: _like(own, self.cache[key] / self.cached_weight) for key, own in model.items()}
        mixed = {}
        for key, own in model.items():
            now = finite_part(own)
            lag = sum(weight * (finite_part(bases[name][key]) - now) for name, weight in weights.items())
            mixed[key] = _like(own, now + (total[key] + lag))
        return mixed

    def shares(self) -> dict[str, float]:
        """Of the sites' latest weights."""
        total = math.fsum(weight for _, _, weight in self.last.values())
        return {name: weight / total for name, (_, _, weight) in self.last.items()}

    def _counts_after(self, members: Sequence[str]) -> tuple[int, int]:
        return self.updates + len(members), self.batches + sum(self.steps[name] for name in members)


def _like(old: Array, values: Array) -> Array:
    if old.dtype.kind == "i":
        return np.asarray(np.rint(values), old.dtype)
    return np.asarray(values if np.isfinite(old).all() else np.where(np.isinf(old), old, values), old.dtype)
