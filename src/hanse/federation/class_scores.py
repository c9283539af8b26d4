"""Metrics by class, and the AUC, from sums that each cover several people."""

import numpy as np

from hanse.arrays import Floats, Integers, Named
from hanse.data.cohort import Part
from hanse.data.rows import Rows
from hanse.data.schema import FEWEST_SUBJECTS, Target
from hanse.errors import ProtocolError
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Question
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.models import auc
from hanse.models.metrics import Metric, Scores, undefined
from hanse.models.tasks.classification import Classification
from hanse.secure.encoding import Field, Fields, Kind, NotFiniteError

SHARE_STEPS = 1 << 20  # People are counted in these fractions, as one's rows may fall in several bins.
ROWS_PER_FIRST_BIN = 4


def finite_outputs(site: Holdings, weights: Named, rows: Rows) -> Floats:
    outputs = site.prepared.learner.outputs(weights, rows)
    if not np.isfinite(outputs).all():
        raise NotFiniteError("The model's outputs are not finite.")
    return outputs


class AboutOutputs(Question, frozen=True):
    weights: Named
    part: Part
    target: Target

    def check(self, site: Holdings) -> None:
        if self.target != site.prepared.schema.target or self.part == "train":
            raise ProtocolError("Metrics are for the agreed target, on rows that were held out.")

    def outputs(self, site: Holdings) -> tuple[Floats, Rows]:
        rows = site.prepared.rows[self.part]
        return finite_outputs(site, self.weights, rows), rows


class ScoreMoments(AboutOutputs, frozen=True):
    """The people in each class (up to five a site), and for each ranked class its scores' sum and sum of squares."""

    def fields(self) -> Fields:
        ranked = len(Classification(self.target).ranked_classes)
        return {"moments": Field(Kind.EXACT, (2, ranked)), "people": Field(Kind.COUNT, (len(self.target.classes),))}

    def answer(self, site: Holdings) -> Named:
        outputs, rows = self.outputs(site)
        scores = Classification(self.target).log_odds(outputs)
        return {
            "moments": np.array([scores.sum(axis=0), (scores**2).sum(axis=0)]),
            "people": np.minimum(rows.subjects.count_by(rows.targets, len(self.target.classes)), FEWEST_SUBJECTS),
        }


class ClassTotals(AboutOutputs, frozen=True):
    def fields(self) -> Fields:
        return dict.fromkeys(["rows", "hits"], Field(Kind.COUNT, (len(self.target.classes),)))

    def answer(self, site: Holdings) -> Named:
        return Classification(self.target).class_totals(*self.outputs(site))


class ScoreCounts(AboutOutputs, frozen=True):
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


class ScoreHistograms(AboutOutputs, frozen=True):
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


def scores_by_class(sites: Sites, task: Classification, weights: Named, part: Part) -> Program[Scores]:
    totals = yield from sites.sum(ScoreMoments(weights, part, task.target))
    people, fewest = totals["people"], sites.fewest_subjects
    if np.any((people > 0) & (people < fewest)):
        # Even the other classes' hits would give that class's away, when taken from the accuracy.
        names = [name for name in task.metric_names if name not in ("accuracy", "loss")]
        scores = dict.fromkeys(names, undefined(f"A class has fewer than {fewest} people in these rows."))
    else:
        scores = task.class_metrics((yield from sites.sum(ClassTotals(weights, part, task.target))))
        scores["auc"] = undefined("The rows hold only one class.")
    if np.sum(people >= fewest) > 1:
        scores["auc"] = yield from _auc(sites, task, weights, part, people, totals["moments"])
    return scores


def _auc(
    sites: Sites, task: Classification, weights: Named, part: Part, people: Integers, moments: Floats
) -> Program[Metric]:
    rows, fewest = sum(sites.rows(part).values()), sites.fewest_subjects
    scorable = [place for place, index in enumerate(task.ranked_classes) if people[index] >= fewest]
    means, squares = moments / rows
    deviations = np.sqrt(np.maximum(squares - means**2, 0))
    bins = auc.MOST_BINS if fewest == 1 else min(max(rows // ROWS_PER_FIRST_BIN, 2), auc.MOST_BINS)
    edges = {place: auc.first_edges(means[place], deviations[place], bins) for place in scorable}
    if fewest > 1:
        counts = yield from sites.sum(ScoreCounts(weights, part, task.target, edges))
        edges = {p: auc.merged_edges(edges[p], counts[str(p)] / SHARE_STEPS, fewest) for p in scorable}
    histograms = yield from sites.sum(ScoreHistograms(weights, part, task.target, edges))

    mean = auc.mean_auc(list(histograms.values()))
    if len(scorable) == len(means):
        return mean
    return Metric(mean.value, mean.low, mean.high, f"Over the {len(scorable)} classes that have enough rows.")
