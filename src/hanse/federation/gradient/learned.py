"""The coordinator's side of learned weighting: a few reviews, and then a verdict on each site."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from hanse.arrays import Floats, Named
from hanse.data.schema import FEWEST_SITES, Schema, Target
from hanse.errors import InputError
from hanse.federation.evaluation import why_withheld
from hanse.federation.gradient import reviews
from hanse.federation.gradient.updates import forms_of
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.learning.weighting.trust import Trust

LEAST_CLASS_TOTAL = 0.05  # Of the mean one, so that the gradient never becomes that of one class's few rows.


def usable_classes(sites: Sites, target: Target, counted: list[str] | None) -> Program[list[int] | None]:
    """Those with enough validation people. Empty if the task has no classes, and None if too few are left."""
    people = (yield from sites.sum(reviews.ValidationPeople(target, counted)))["people"]
    usable: list[int] = np.flatnonzero(people >= sites.fewest_subjects).tolist()
    if len(usable) < min(len(people), 2):
        return None
    return usable if target.classes else []


def check_validation_rows(sites: Sites, target: Target, weighting: str) -> Program[list[int]]:
    reason = why_withheld(sites, "validation")
    classes = None if reason else (yield from usable_classes(sites, target, None))
    if classes is None:
        reason = reason or f"It takes {sites.fewest_subjects} people in each of two classes, or with an event."
        raise InputError(
            f"The weighting '{weighting}' needs more validation rows. {reason} Raise 'data.validation_fraction'."
        )
    return classes


@dataclass(frozen=True)
class Reviewer:
    target: Target
    classes: list[int]
    trainable: Collection[str] = ()
    class_shares: list[float] = field(default_factory=list)
    rare_inputs: list[int] = field(default_factory=list)

    @classmethod
    def for_reviews(
        cls, sites: Sites, schema: Schema, classes: list[int], trainable: Collection[str]
    ) -> Program["Reviewer"]:
        """An input that few validation people stand out in is blanked, as its gradient would be theirs alone."""
        totals = yield from sites.sum(reviews.Makeup(schema.target, None, len(schema.input_middles())))
        rare = np.flatnonzero(totals["sides"].min(axis=0) < sites.fewest_subjects).tolist()
        return cls(schema.target, classes, trainable, (totals["rows"] / max(totals["rows"].sum(), 1)).tolist(), rare)

    def review(self, sites: Sites, trust: Trust, weights: Named, round_number: int) -> Program[Trust]:
        scales = yield from self._scales(sites, weights)
        forms = forms_of({name: weights[name] for name in self.trainable})
        totals = yield from sites.sum(
            reviews.ValidationGradient(self.target, None, weights, forms, scales, self.rare_inputs)
        )
        gradient = {name: np.asarray(totals[reviews.GRADIENT + name], weights[name].dtype) for name in forms}
        replies = yield from sites.tell(reviews.Align(round_number, weights, gradient, self.class_shares))
        alignments = {name: own for name, own in replies.items() if own is not None}
        return trust.reviewed(alignments) if alignments else trust

    def verdict(self, sites: Sites, trust: Trust, weights: Named) -> Program[Trust]:
        able = list(sites.rows("validation"))
        trusted = trust.most_trusted(able)
        left_out = sites.subjects("validation") - sum(sites.counts[name].subjects["validation"] for name in trusted)
        counted = None if left_out < sites.fewest_subjects or len(trusted) < FEWEST_SITES else trusted
        classes = (yield from usable_classes(sites, self.target, counted)) if counted else None
        if classes is None:
            counted, classes = None, self.classes
        usual = yield from sites.sum(reviews.Yardstick(self.target, counted, weights, classes))
        replies = yield from sites.tell(reviews.Examine(weights, classes, usual, counted, trust.doubted))
        return trust.settled(replies)

    def _scales(self, sites: Sites, weights: Named) -> Program[Floats]:
        """The score is the mean over classes of the logarithm of a class's total, whose gradient divides by it."""
        if self.target.task == "survival":
            return np.ones(1)
        totals = (yield from sites.sum(reviews.ScoreScales(self.target, None, weights, self.classes)))["totals"]
        if not self.classes:
            return np.array([math.exp(totals[0] / sum(sites.rows("validation").values()))])
        scales = np.zeros(len(self.target.classes))
        scales[self.classes] = 1 / np.maximum(totals, LEAST_CLASS_TOTAL * totals.mean() + 1e-9)
        return scales
