"""Distributed Validation Weighting: each site's model is scored on all sites' validation rows, in one secure sum."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hanse.arrays import Named
from hanse.data.schema import FEWEST_SUBJECTS, Target
from hanse.errors import InputError, ProtocolError
from hanse.federation.gradient.learner import GradientLearner
from hanse.federation.gradient.parcels import Parcel, unpack
from hanse.federation.gradient.showing import Shown
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Question
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.federation.sizes import quorum
from hanse.learning.weighting import scores
from hanse.models.tasks import task_for
from hanse.secure.encoding import Field, Fields, Kind
from hanse.seeds import drawn
from hanse.study.settings import Settings

NO_SCORE = "Its model's score on the validation rows was zero, or undefined."


def score_for(settings: Settings, target: Target) -> str:
    score, fitting = settings.federation.score, scores.SCORES[target.task]
    if score not in ("auto", *fitting):
        raise InputError(f"The score '{score}' does not fit {target.task}. Set 'federation.score' to \"{fitting[0]}\".")
    return fitting[0] if score == "auto" else score


class ScoreModels(Question, frozen=True):
    turn: int
    parcels: dict[str, Parcel]
    weights: Named  # The shared model, whose form the others have.
    score: str
    classes: list[int]  # With enough validation rows.

    def training_round(self) -> int:
        return self.turn

    def check(self, site: Holdings) -> None:
        target = site.prepared.schema.target
        is_implied = site.settings.federation.weighting == "validation" and self.score == score_for(
            site.settings, target
        )
        if not (is_implied and set(self.classes) <= set(range(len(target.classes)))):
            raise ProtocolError("The approved study has no such scoring.")
        site.learner(GradientLearner).check_weights(self.weights)

    def fields(self) -> Fields:
        shape = (len(self.parcels), 2, scores.columns(self.score, self.classes))
        return {"counts": Field(Kind.COUNT if self.classes else Kind.EXACT, shape)}

    def answer(self, site: Holdings) -> Named:
        prepared, counts = site.prepared, np.zeros(self.fields()["counts"].shape)
        rows, target = prepared.rows.validation, prepared.schema.target
        if not len(rows):
            return {"counts": counts}
        broken = np.full((len(rows), task_for(target).outputs), np.nan)
        for place, (sender, parcel) in enumerate(self.parcels.items()):
            model = unpack(site, sender, parcel, self.weights, self.turn)
            outputs = broken if model is None else prepared.learner.outputs(model, rows)
            counts[place] = scores.counts(self.score, target, self.classes, outputs, rows)
        return {"counts": counts}


@dataclass(frozen=True)
class Validation:
    settings: Settings
    score: str
    classes: list[int]

    def evaluators(self, sites: Sites, turn: int) -> list[str]:
        """A sample is of sites with enough people that its sum stands for no few."""
        wanted = self.settings.federation.evaluators
        able = [name for name, counts in sites.counts.items() if counts.subjects["validation"] >= FEWEST_SUBJECTS]
        if wanted is None or wanted > len(able):
            return sites.names
        return drawn(able, wanted, self.settings.seed, "evaluators", turn)

    def scores(self, sites: Sites, turn: int, shown: Mapping[str, Shown], weights: Named) -> Program[dict[str, float]]:
        parcels = {name: own.parcel for name, own in shown.items() if own.parcel is not None}
        evaluators, rows = self.evaluators(sites, turn), sites.rows("validation")
        question = ScoreModels(turn, parcels, weights, self.score, self.classes)
        invited = {name: float(rows.get(name, 0)) + 1e-9 for name in evaluators}
        gathered = yield from sites.gather(question, invited, quorum(self.settings, len(evaluators)))
        pooled = zip(parcels, gathered.totals["counts"], strict=True)
        return dict.fromkeys(shown, 0.0) | {name: scores.score_of(self.score, counts) for name, counts in pooled}
