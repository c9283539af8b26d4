"""Learned weights: how far each site is trusted, from how its gradient lines up with the validation rows'.

A site that pulls against the validation rows far more than the others do is doubted, and loses weight at each review.
With the model thus cleaned, every site's validation rows are held against the trusted sites'. Without evidence there,
a doubted site gets all its weight back, so on clean data the weights end as the sizes.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from hanse.data.schema import FEWEST_SITES
from hanse.learning.weighting.evidence import STRONG, Evidence
from hanse.learning.weighting.floors import FEWEST_EFFECTIVE_SITES, effective_sites, spread_out

REVIEWS_AT = (0.1, 0.2, 0.5)  # Shares of the rounds before the verdict.
USUAL_GAP = 0.15  # In the cosine, between two honest sites beyond their margins.
STEP, LONGEST_STEP = 8.0, 2.3  # In the logarithm of a weight.
DOUBTED, DROPPED = math.log(0.5), math.log(1e-6)


class Alignment(Struct, frozen=True):
    cosine: Annotated[float, Meta(ge=-1.01, le=1.01)]
    margin: Annotated[float, Meta(ge=0, le=100)]  # What few rows, or an unusual mix of classes, could explain.


class Trust(Struct, frozen=True):
    logs: dict[str, float] = {}  # Of the factors on sites' sizes. An absent site has its whole weight.
    suspects: dict[str, Evidence] = {}
    is_settled: bool = False

    @classmethod
    def doubting(cls, names: list[str]) -> "Trust":
        return cls(dict.fromkeys(names, DROPPED))

    @property
    def doubted(self) -> list[str]:
        return [name for name, log in self.logs.items() if log < DOUBTED]

    def weights(self, sizes: Mapping[str, float]) -> dict[str, float]:
        if not self.logs:
            return dict(sizes)
        weights = {name: size * math.exp(self.logs.get(name, 0.0)) for name, size in sizes.items()}
        return spread_out(weights, min(FEWEST_EFFECTIVE_SITES, effective_sites(sizes.values())))

    def most_trusted(self, names: list[str], fewest: int = FEWEST_SITES) -> list[str]:
        ranked = sorted(names, key=lambda name: -self.logs.get(name, 0.0))
        kept = set(ranked[: max(fewest, len(set(names).difference(self.doubted)))])
        return [name for name in names if name in kept]

    def reviewed(self, alignments: Mapping[str, Alignment]) -> "Trust":
        """The yardstick is the upper quartile, since most sites may be at fault."""
        yardstick = np.quantile([own.cosine - own.margin for own in alignments.values()], 0.75)
        logs = dict(self.logs)
        for name, own in alignments.items():
            beyond = float(yardstick - own.cosine - own.margin - USUAL_GAP)
            # A site's pull fades once it has little weight, so only a clear lead wins weight back.
            step = -beyond if beyond > 0 else max(-beyond - USUAL_GAP - 2 * own.margin, 0.0)
            logs[name] = min(logs.get(name, 0.0) + float(np.clip(STEP * step, -LONGEST_STEP, LONGEST_STEP)), 0.0)
        return Trust({name: log for name, log in logs.items() if log < 0})

    def settled(self, replies: Mapping[str, Evidence | None]) -> "Trust":
        """Doubted sites that confuse the same two classes bear one another out. A silent one is not cleared."""
        evidence = {name: own for name, own in replies.items() if own is not None}
        # A target in another unit throws the model so far off that it is no judge of anything else.
        evidence = {name: own for name, own in evidence.items() if own.kind == "level"} or evidence
        doubted, alike = set(self.doubted), defaultdict(list)
        for name in doubted.intersection(evidence):
            alike[evidence[name].classes or name].append(evidence[name].z)

        def is_proven(name: str, own: Evidence) -> bool:
            if name not in doubted:
                return own.is_gross and own.z >= STRONG
            peers = alike[own.classes or name]
            return max(own.z, sum(peers) / math.sqrt(len(peers))) >= STRONG

        suspects = {name: own for name, own in evidence.items() if is_proven(name, own)}
        unproven = {name: self.logs[name] for name in self.doubted if name in evidence or name not in replies}
        return Trust(unproven | dict.fromkeys(suspects, DROPPED), suspects, is_settled=True)


def verdict_round(rounds: int) -> int:
    return max(rounds // 2, 1)


def is_review_round(number: int, rounds: int) -> bool:
    return any(number == math.ceil(round(share * verdict_round(rounds), 6)) for share in REVIEWS_AT)
