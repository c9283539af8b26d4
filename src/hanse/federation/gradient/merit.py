"""Weights that depend on how well each site does: what they need before the rounds, and between them."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import numpy as np
from msgspec.structs import replace

from hanse.data.schema import Target
from hanse.federation.gradient.learned import Reviewer, check_validation_rows
from hanse.federation.gradient.progress import Progress
from hanse.federation.gradient.reviews import ClassRows
from hanse.federation.gradient.validation import Validation, score_for
from hanse.federation.requests import Program
from hanse.federation.sites import MissingSiteError, Sites
from hanse.learning.gradient.server import ServerState
from hanse.learning.weighting.trust import Trust, is_review_round, verdict_round
from hanse.study.settings import Settings


def weighs_by_merit(settings: Settings) -> bool:
    federation = settings.federation
    return federation.weighting in ("validation", "learned") or federation.rule != "mean" or bool(federation.norm_bound)


@dataclass(frozen=True)
class Merit:
    rounds: int
    reviewer: Reviewer | None = None
    validation: Validation | None = None
    starts_again: bool = False  # A linear model unlearns far more slowly than it learns.

    def after_round(self, sites: Sites, progress: Progress) -> Program[Progress]:
        """A review needs every site. One that cannot be held is passed over, and the verdict is tried again."""
        trust, weights, number = progress.trust, progress.server.weights, progress.round
        if self.reviewer is None or trust.is_settled:
            return progress
        with suppress(MissingSiteError):
            if self.validation is None and is_review_round(number, self.rounds):
                trust = yield from self.reviewer.review(sites, trust, weights, number)
            if self.validation is None and number >= verdict_round(self.rounds):
                trust = yield from self.reviewer.verdict(sites, trust, weights)
                if trust.suspects and self.starts_again and number == verdict_round(self.rounds) < self.rounds:
                    progress = _from_scratch(progress, self.reviewer.target, trust)
            if self.validation is not None and number == self.rounds:
                # Scores set the weights here, so the verdict only names sites.
                middle = median(progress.shares.values())
                low = [name for name in sites.names if progress.shares.get(name, middle) < 0.9 * middle]
                verdict = yield from self.reviewer.verdict(sites, Trust.doubting(low), weights)
                trust = Trust(suspects=verdict.suspects, is_settled=True)
        return replace(progress, trust=trust)

    def notes(self, progress: Progress) -> list[str]:
        if self.reviewer is None or progress.trust.is_settled:
            return []
        return ["The sites could not be examined for wrong labels, since that takes all of them at once."]


def _from_scratch(progress: Progress, target: Target, trust: Trust) -> Progress:
    """The pooled mean, which the target is centred on, may be a suspect's doing."""
    weights = {name: np.zeros_like(own) for name, own in progress.server.weights.items()}
    if usual := [sign.usual for sign in trust.suspects.values() if sign.kind == "level"]:
        mean = median(usual)
        weights["bias"] += (
            math.log(max(mean, 1e-3)) if target.task == "count" else (mean - target.center) / target.scale
        )
    control = progress.control and {name: np.zeros_like(own) for name, own in progress.control.items()}
    return replace(progress, server=ServerState(weights), control=control, control_weights={}, last_counted={})


def merit_for(sites: Sites, settings: Settings, target: Target, trainable: Collection[str]) -> Program[Merit]:
    weighting, rounds = settings.federation.weighting, settings.training.rounds
    if weighting not in ("validation", "learned"):
        return Merit(rounds)
    classes = yield from check_validation_rows(sites, target, weighting)
    if weighting == "validation":
        return Merit(
            rounds, Reviewer(target, classes, [], trainable), Validation(settings, score_for(settings, target), classes)
        )
    rows = (yield from sites.sum(ClassRows(target, None)))["rows"] if classes else None
    reviewer = Reviewer(target, classes, [] if rows is None else (rows / rows.sum()).tolist(), trainable)
    return Merit(rounds, reviewer, None, settings.model.name == "linear" and settings.federation.schedule != "async")
