"""Scoring a model on the sites' held-out rows, from sums."""

import numpy as np

from hanse.arrays import Named
from hanse.data.cohort import Part
from hanse.data.schema import FEWEST_SUBJECTS, Target
from hanse.errors import ProtocolError
from hanse.federation.class_scores import AboutOutputs, scores_by_class
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice, Question
from hanse.federation.requests import Program
from hanse.federation.sites import LocalSites, Sites, run_locally
from hanse.models.metrics import Scores, undefined
from hanse.models.tasks import task_for
from hanse.models.tasks.classification import Classification
from hanse.secure.encoding import Field, Fields, Kind, NotFiniteError


def evaluate(sites: Sites, target: Target, weights: Named, part: Part, *, in_full: bool) -> Program[Scores]:
    """Figures by class say more about each row and take more sums, so they come only `in_full`."""
    task = task_for(target)
    if reason := why_withheld(sites, part):
        return dict.fromkeys(task.metric_names, undefined(reason))
    if (
        target.task == "survival"
        and 0 < (yield from sites.sum(PeopleWithEvents(part)))["people"] < sites.fewest_subjects
    ):
        return dict.fromkeys(task.metric_names, undefined(f"Fewer than {sites.fewest_subjects} people have an event."))
    scores = task.metrics((yield from sites.sum(MetricTotals(weights, part, target))))
    if in_full and isinstance(task, Classification):
        scores |= yield from scores_by_class(sites, task, weights, part)
    return {name: scores[name] for name in task.metric_names if name in scores}


def why_withheld(sites: Sites, part: Part) -> str | None:
    if not sites.rows(part):
        return f"There are no {part} rows."
    if sites.subjects(part) < sites.fewest_subjects:
        return f"The {part} rows come from fewer than {sites.fewest_subjects} people."
    if len(sites.rows(part)) < sites.fewest_sites:
        return f"Fewer than {sites.fewest_sites} sites have {part} rows, so a sum would expose them."
    return None


def own_scores(site: Holdings, weights: Named) -> Scores:
    """A site's metrics on its own test rows."""
    return scores_at_hand(LocalSites(site), site.prepared.schema.target, weights)


def scores_at_hand(sites: LocalSites, target: Target, weights: Named) -> Scores:
    try:
        return run_locally(evaluate(sites, target, weights, "test", in_full=True))
    except NotFiniteError as error:
        return dict.fromkeys(task_for(target).metric_names, undefined(error.cause))


class ShareScores(Notice[Scores], frozen=True):
    weights: Named

    def apply(self, site: Holdings) -> Scores:
        if not site.settings.security.share_site_metrics:
            raise ProtocolError("The approved study keeps each site's metrics at the site.")
        if site.counts.subjects["test"] < FEWEST_SUBJECTS:
            reason = undefined(f"The site's test rows come from fewer than {FEWEST_SUBJECTS} people.")
            return dict.fromkeys(task_for(site.prepared.schema.target).metric_names, reason)
        return own_scores(site, self.weights)


class PeopleWithEvents(Question, frozen=True):
    """Each site counts up to five."""

    part: Part

    def fields(self) -> Fields:
        return {"people": Field(Kind.COUNT)}

    def answer(self, site: Holdings) -> Named:
        rows = site.prepared.rows[self.part]
        return {"people": np.array(min(rows.subjects.count(rows.targets[:, 1] > 0), FEWEST_SUBJECTS))}


class MetricTotals(AboutOutputs, frozen=True):
    def fields(self) -> Fields:
        return {name: Field(Kind.EXACT, shape) for name, shape in task_for(self.target).total_shapes().items()}

    def answer(self, site: Holdings) -> Named:
        return task_for(self.target).totals(*self.outputs(site))
