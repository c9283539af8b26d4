"""A site's side of learned weighting, and of the search for evidence against it."""

import math
from dataclasses import replace

import numpy as np

from hanse.arrays import Floats, Named, inner_product
from hanse.data.schema import FEWEST_SITES, FEWEST_SUBJECTS, Target
from hanse.errors import ProtocolError
from hanse.federation.class_scores import finite_outputs
from hanse.federation.gradient.learner import GradientLearner
from hanse.federation.gradient.updates import Form, update_fields
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice, Question
from hanse.learning.weighting import evidence
from hanse.learning.weighting.trust import Alignment
from hanse.models.tasks.classification import Classification
from hanse.secure.encoding import Field, Fields, Kind
from hanse.seeds import generator

GRADIENT = "validation gradient of "
FEWEST_ROWS_SAMPLED, SHARE_SAMPLED = 512, 0.1
MARGIN_FOR_FEW_ROWS, MARGIN_FOR_SKEW = 1.5, 0.6


def _check_approved(site: Holdings, *weightings: str) -> None:
    if site.settings.federation.weighting not in weightings:
        raise ProtocolError("The approved study does not weigh sites in this way.")


class OfSomeSites(Question, frozen=True):
    """The other sites send zeros."""

    target: Target
    counted: list[str] | None

    def check(self, site: Holdings) -> None:
        _check_approved(site, "learned", "validation")
        is_few = self.counted is not None and len(set(self.counted).intersection(site.roster)) < FEWEST_SITES
        if self.target != site.prepared.schema.target or is_few:
            raise ProtocolError(f"A yardstick is for the agreed target, and over at least {FEWEST_SITES} sites.")

    def answer(self, site: Holdings) -> Named:
        if len(site.prepared.rows.validation) and (self.counted is None or site.name in self.counted):
            return self.part(site)
        return {name: np.zeros(field.shape) for name, field in self.fields().items()}

    def part(self, site: Holdings) -> Named:
        raise NotImplementedError


class ValidationPeople(OfSomeSites, frozen=True):
    """In each class, or with an event, or in all. Each site counts up to five."""

    def fields(self) -> Fields:
        return {"people": Field(Kind.COUNT, (len(self.target.classes) or 1,))}

    def part(self, site: Holdings) -> Named:
        rows = site.prepared.rows.validation
        groups = rows.targets if self.target.classes else np.zeros(len(rows), np.int64)
        groups = np.where(rows.targets[:, 1] > 0, 0, -1) if self.target.task == "survival" else groups
        return {"people": np.minimum(rows.subjects.count_by(groups, len(self.target.classes) or 1), FEWEST_SUBJECTS)}


class Makeup(OfSomeSites, frozen=True):
    """The training rows by class, and the validation people on each side of a table's inputs, up to five a site."""

    inputs: int

    def fields(self) -> Fields:
        return {"rows": Field(Kind.COUNT, (len(self.target.classes),)), "sides": Field(Kind.COUNT, (2, self.inputs))}

    def answer(self, site: Holdings) -> Named:
        (train, held_out, _), count = site.prepared.rows, len(self.target.classes)
        middles = site.prepared.schema.input_middles()
        columns = (held_out.inputs[:] > middles).T if len(middles) else np.zeros(0, bool)
        sides = [[held_out.subjects.count(side) for side in (above, ~above)] for above in columns]
        return {
            "rows": np.bincount(train.targets, minlength=count) if count else np.zeros(0),
            "sides": np.minimum(np.reshape(sides, (-1, 2)).T, FEWEST_SUBJECTS),
        }


class Yardstick(OfSomeSites, frozen=True):
    weights: Named
    classes: list[int]

    def fields(self) -> Fields:
        return {name: Field(Kind.SCALED, shape, 1024.0) for name, shape in evidence.total_shapes(self.target).items()}

    def part(self, site: Holdings) -> Named:
        rows = site.prepared.rows.validation
        return evidence.totals(self.target, self.classes, finite_outputs(site, self.weights, rows), rows)


class ScoreScales(OfSomeSites, frozen=True):
    """Each class's summed probability in its own rows, or the summed logarithm of the errors."""

    weights: Named
    classes: list[int]

    def fields(self) -> Fields:
        return {"totals": Field(Kind.EXACT, (len(self.classes) or 1,))}

    def part(self, site: Holdings) -> Named:
        rows = site.prepared.rows.validation
        outputs = finite_outputs(site, self.weights, rows)
        if not self.classes:
            return {"totals": evidence.log_errors(self.target, outputs, rows).sum(keepdims=True)}
        logs = Classification(self.target).log_probabilities(outputs)[np.arange(len(rows)), rows.targets]
        return {"totals": np.bincount(rows.targets, np.exp(logs), len(self.target.classes))[self.classes]}


class ValidationGradient(OfSomeSites, frozen=True):
    weights: Named
    forms: dict[str, Form]  # Of the trainable weights.
    scales: Floats
    rare_inputs: list[int]

    def check(self, site: Holdings) -> None:
        _check_approved(site, "learned")
        site.learner(GradientLearner).check_weights(self.weights)
        super().check(site)

    def fields(self) -> Fields:
        return update_fields(GRADIENT, self.forms, {}, 1.0)

    def part(self, site: Holdings) -> Named:
        from hanse.learning.gradient.alignment import score_gradient

        scorer, rows = site.learner(GradientLearner).scorer, site.prepared.rows.validation
        if self.rare_inputs:
            is_kept = ~np.isin(np.arange(site.prepared.schema.input_count), self.rare_inputs)
            rows = replace(rows, inputs=rows.inputs[:] * is_kept)
        gradient = score_gradient(scorer, self.weights, rows, self.scales)
        return {GRADIENT + name: own for name, own in gradient.items()}


class Align(Notice[Alignment | None], frozen=True):
    """How the way that the site's training rows pull lines up with the pooled validation gradient."""

    round: int
    weights: Named
    gradient: Named
    class_shares: list[float]

    def apply(self, site: Holdings) -> Alignment | None:
        from hanse.learning.gradient.alignment import descent

        _check_approved(site, "learned")
        learner, rows = site.learner(GradientLearner), site.prepared.rows.train
        learner.check_weights(self.weights)
        if rows.subjects.total < FEWEST_SUBJECTS:
            return None
        count = min(max(FEWEST_ROWS_SAMPLED, round(SHARE_SAMPLED * len(rows))), len(rows))
        chosen = generator(site.settings.seed, "review", site.name, self.round).permutation(len(rows))[:count]
        own = descent(learner.trainer, learner.scorer, self.weights, rows, chosen)
        lengths = math.sqrt(inner_product(own, own) * inner_product(self.gradient, self.gradient))
        if not 0 < lengths < math.inf:
            return None
        margin = MARGIN_FOR_FEW_ROWS / math.sqrt(count)
        if self.class_shares:
            shares = np.bincount(rows.targets, minlength=len(self.class_shares)) / len(rows)
            margin += MARGIN_FOR_SKEW * float(np.abs(shares - self.class_shares).sum()) / 2
        # Rounded, since finer figures would say more about the rows and nothing more about the site.
        return Alignment(round(inner_product(own, self.gradient) / lengths, 2), round(margin, 2))


class Examine(Notice[evidence.Evidence | None], frozen=True):
    """Training rows count too: a model that has learned them by heart only makes the site look better."""

    weights: Named
    classes: list[int]
    usual: Named
    counted: list[str] | None  # In the yardstick.
    doubted: list[str]  # The other sites report only what is gross.

    def apply(self, site: Holdings) -> evidence.Evidence | None:
        _check_approved(site, "learned", "validation")
        prepared, target, usual = site.prepared, site.prepared.schema.target, self.usual
        every, held_out = prepared.with_validation_rows, prepared.rows.validation
        outputs = prepared.learner.outputs(self.weights, every)
        if not np.isfinite(outputs).all():
            return None
        held_outputs = outputs[len(every) - len(held_out) :]
        if len(held_out) and (self.counted is None or site.name in self.counted):
            own = evidence.totals(target, self.classes, held_outputs, held_out)
            usual = {name: usual[name] - part for name, part in own.items()}
        found = [
            sign
            for own_outputs, rows in ((outputs, every), (held_outputs, held_out))
            for sign in evidence.signs(target, self.classes, own_outputs, rows, usual)
        ]
        return evidence.strongest([sign for sign in found if site.name in self.doubted or sign.is_gross])
