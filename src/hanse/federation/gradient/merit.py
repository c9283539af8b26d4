"""Weights that depend on how well each site does: what they need before the rounds, and between them."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import numpy as np
from msgspec.structs import replace

from hanse.data.schema import Schema, Target
from hanse.errors import listed
from hanse.federation.gradient.learned import Reviewer, check_validation_rows
from hanse.federation.gradient.progress import Progress
from hanse.federation.gradient.validation import Validation, score_for
from hanse.federation.requests import Program
from hanse.federation.sites import MissingSiteError, Sites
from hanse.learning.gradient.server import ServerState
from hanse.learning.weighting.trust import Trust, is_review_round, verdict_round
from hanse.study.settings import Settings


def weighs_by_merit(settings: Settings) -> bool:
    federation = settings.federation
    return federation.weighs_on_validation_rows or federation.rule != "mean" or bool(federation.norm_bound)


@dataclass(frozen=True)
class Merit:
    rounds: int
    reviewer: Reviewer | None = None
    validation: Validation | None = None
    starts_again: bool = False  # A linear model unlearns far more slowly than it learns.

    def after_round(self, sites: Sites, progress: Progress) -> Program[Progress]:
        """A review needs every site. One that cannot be held is passed over, and the verdict is tried again."""
        trust, weights, number = progress.trust, progress.server.weights, progress.round
        is_verdict_due = number >= (verdict_round(self.rounds) if self.validation is None else self.rounds)
        is_review_due = self.validation is None and is_review_round(number, self.rounds)
        if self.reviewer is None or trust.is_settled or not (is_verdict_due or is_review_due):
            return progress
        with suppress(MissingSiteError):
            if self.validation is not None:
                # Scores set the weights here, so the verdict only names sites.
                middle = median(progress.shares.values())
                low = [name for name in sites.names if progress.shares.get(name, middle) < 0.9 * middle]
                verdict = yield from self.reviewer.verdict(sites, Trust.doubting(low), weights)
                trust = Trust(suspects=verdict.suspects, is_settled=True)
            elif is_verdict_due:
                trust = yield from self.reviewer.verdict(sites, trust, weights)
                if trust.suspects and self.starts_again and number == verdict_round(self.rounds) < self.rounds:
                    progress = _from_scratch(progress, self.reviewer.target, trust)
            else:
                trust = yield from self.reviewer.review(sites, trust, weights, number)
        # A review held again could end otherwise, and one round summed under two sets of weights would expose a site.
        progress = replace(progress, trust=trust, reviewed=number)
        yield from sites.commit(progress)
        return progress

    def notes(self, progress: Progress) -> list[str]:
        trust = progress.trust
        if self.reviewer is not None and not trust.is_settled:
            return ["The sites could not be examined for wrong labels, since that takes all of them at once."]
        lowered = [name for name in trust.doubted if name not in trust.suspects]
        return [f"The weight of {listed(lowered)} stayed lowered, on evidence too weak to suspect it."] * bool(lowered)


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


def merit_for(sites: Sites, settings: Settings, schema: Schema, trainable: Collection[str]) -> Program[Merit]:
    weighting, rounds, target = settings.federation.weighting, settings.training.rounds, schema.target
    if not settings.federation.weighs_on_validation_rows:
        return Merit(rounds)
    classes = yield from check_validation_rows(sites, target, weighting)
    if weighting == "validation":
        return Merit(rounds, Reviewer(target, classes), Validation(settings, score_for(settings, target), classes))
    reviewer = yield from Reviewer.for_reviews(sites, schema, classes, trainable)
    return Merit(rounds, reviewer, None, settings.model.name == "linear" and settings.federation.schedule != "async")
