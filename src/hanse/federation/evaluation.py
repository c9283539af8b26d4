"""Scoring a model on the sites' held-out rows, from sums."""

import numpy as np

from hanse.arrays import Floats, Named
from hanse.data.cohort import Part
from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice, Program, Question
from hanse.federation.sites import LocalSites, Sites, run_locally
from hanse.models import auc
from hanse.models.metrics import Metric, Scores, undefined
from hanse.models.tasks import task_for
from hanse.models.tasks.classification import Classification
from hanse.secure.encoding import Field, Fields, Kind, NotFiniteError

SHARE_STEPS = 1 << 20  # People are counted in these fractions, as one's rows may fall in several bins.


def evaluate(sites: Sites, target: Target, weights: Named, part: Part, *, with_auc: bool) -> Program[Scores]:
    """The AUC costs three more sums that say more about each row, so it is asked for only once."""
    task = task_for(target)
    names = [name for name in task.metric_names if with_auc or name != "auc"]
    reason = why_withheld(sites, part)
    if reason is not None:
        return dict.fromkeys(names, undefined(reason))
    scores = task.metrics((yield from sites.sum(MetricTotals(weights, part, target))))
    if "auc" in names:
        scores["auc"] = yield from _auc(sites, target, weights, part)
    return {name: scores[name] for name in names}


def why_withheld(sites: Sites, part: Part) -> str | None:
    if not sites.rows(part):
        return f"There are no {part} rows."
    if sum(counts.subjects[part] for counts in sites.counts.values()) < sites.fewest_subjects:
        return f"The {part} rows come from fewer than {sites.fewest_subjects} people."
    if len(sites.rows(part)) < sites.fewest_sites:
        return f"Fewer than {sites.fewest_sites} sites have {part} rows, so a sum would expose them."
    return None


class OwnScores(Notice[Scores], frozen=True):
    """A site's metrics on its own test rows."""

    weights: Named

    def apply(self, site: Holdings) -> Scores:
        target = site.prepared.schema.target
        return run_locally(evaluate(LocalSites(site), target, self.weights, "test", with_auc=True))


class _AboutOutputs(Question, frozen=True):
    weights: Named
    part: Part
    target: Target

    def outputs(self, site: Holdings) -> tuple[Floats, Rows]:
        rows = site.prepared.rows[self.part]
        outputs = site.prepared.learner.outputs(self.weights, rows)
        if not np.isfinite(outputs).all():
            raise NotFiniteError("The model's outputs are not finite.")
        return outputs, rows


class MetricTotals(_AboutOutputs, frozen=True):
    def fields(self) -> Fields:
        return {name: Field(Kind.EXACT, shape) for name, shape in task_for(self.target).total_shapes().items()}

    def answer(self, site: Holdings) -> Named:
        return task_for(self.target).totals(*self.outputs(site))


class ScoreMoments(_AboutOutputs, frozen=True):
    """For each ranked class: the scores' sum and sum of squares, and the people in it and outside it."""

    def fields(self) -> Fields:
        classes = len(Classification(self.target).ranked_classes)
        return {"moments": Field(Kind.EXACT, (2, classes)), "people": Field(Kind.COUNT, (2, classes))}

    def answer(self, site: Holdings) -> Named:
        task, (outputs, rows) = Classification(self.target), self.outputs(site)
        scores, inside = task.log_odds(outputs), rows.targets[:, None] == np.array(task.ranked_classes)
        people = [[rows.subjects.count(column) for column in side.T] for side in (inside, ~inside)]
        return {
            "moments": np.array([scores.sum(axis=0), (scores**2).sum(axis=0)]),
            "people": np.array(people),
        }


class ScoreCounts(_AboutOutputs, frozen=True):
    """People in each bin, whatever their class."""

    edges: dict[int, Floats]  # By place among the ranked classes.

    def fields(self) -> Fields:
        return {str(place): Field(Kind.COUNT, (len(edges) + 1,)) for place, edges in self.edges.items()}

    def answer(self, site: Holdings) -> Named:
        outputs, rows = self.outputs(site)
        scores, shares = (
            Classification(self.target).log_odds(outputs),
            np.floor(rows.subjects.shares * SHARE_STEPS),
        )
        return {
            str(place): np.bincount(auc.bins_of(scores[:, place], edges), shares, len(edges) + 1).astype(np.int64)
            for place, edges in self.edges.items()
        }


class ScoreHistograms(_AboutOutputs, frozen=True):
    """Rows in each bin, outside the class and in it."""

    edges: dict[int, Floats]

    def fields(self) -> Fields:
        return {str(place): Field(Kind.COUNT, (2, len(edges) + 1)) for place, edges in self.edges.items()}

    def answer(self, site: Holdings) -> Named:
        task, (outputs, rows) = Classification(self.target), self.outputs(site)
        scores, histograms = task.log_odds(outputs), {}
        for place, edges in self.edges.items():
            bins, inside = auc.bins_of(scores[:, place], edges), rows.targets == task.ranked_classes[place]
            histograms[str(place)] = np.array([np.bincount(bins[s], None, len(edges) + 1) for s in (~inside, inside)])
        return histograms


def _auc(sites: Sites, target: Target, weights: Named, part: Part) -> Program[Metric]:
    rows, fewest = sum(sites.rows(part).values()), sites.fewest_subjects
    totals = yield from sites.sum(ScoreMoments(weights, part, target))
    scorable = np.flatnonzero(totals["people"].min(axis=0) >= fewest).tolist()
    if not scorable:
        return undefined("The rows hold only one class." if fewest == 1 else f"A class has under {fewest} people.")

    means, squares = totals["moments"] / rows
    deviations = np.sqrt(np.maximum(squares - means**2, 0))
    bins = auc.MOST_BINS if fewest == 1 else min(max(rows // 3, 2), auc.MOST_BINS)
    edges = {place: auc.first_edges(means[place], deviations[place], bins) for place in scorable}
    if fewest > 1:
        people = yield from sites.sum(ScoreCounts(weights, part, target, edges))
        edges = {p: auc.merged_edges(edges[p], people[str(p)] / SHARE_STEPS, fewest) for p in scorable}
    histograms = yield from sites.sum(ScoreHistograms(weights, part, target, edges))

    mean = auc.mean_auc(list(histograms.values()))
    if len(scorable) == len(means):
        return mean
    return Metric(mean.value, mean.low, mean.high, f"Over the {len(scorable)} classes that have enough rows.")
