"""How the model fares at the worst and the best site, where each site's own metrics stay with it.

Each site marks the band that its score lies in with a uniform random word, and the words are summed. So the sum shows
the lowest and highest band, with no name attached. Marks run on outwards, so the bands in between show nothing.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from hanse.arrays import Floats, Named
from hanse.data.schema import FEWEST_SITES, FEWEST_SUBJECTS, Target
from hanse.federation.class_scores import AboutOutputs
from hanse.federation.holdings import Holdings
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.models.metrics import Scores
from hanse.models.tasks import task_for
from hanse.secure.encoding import Field, Fields, Kind
from hanse.secure.scales import random_words

_METRICS = {"classification": "accuracy", "survival": "c_index_within_sites"}
_SHARE_EDGES = np.arange(1, 20) / 20
_ERROR_EDGES = 2 ** (np.arange(-12, 13) / 4)  # Times the error over all sites.

Band = tuple[float, float | None]  # None: it has no upper end.


class Spread(Struct, frozen=True):
    metric: str
    lowest: Band
    highest: Band


def spread_over_sites(sites: Sites, target: Target, weights: Named, scores: Scores) -> Program[Spread | None]:
    metric = _METRICS.get(target.task, "mae")
    overall = scores[metric].value if metric in scores else None
    able = [name for name, counts in sites.counts.items() if counts.subjects["test"] >= FEWEST_SUBJECTS]
    if not overall or len(able) < FEWEST_SITES:
        return None
    question = ScoreBands(weights, "test", target, overall)
    totals = yield from sites.sum(question)
    if not (totals["below"].any() or totals["above"].any()):  # No site's score is defined.
        return None
    bounds: list[float] = [0.0, *question.edges.tolist()]
    bands: list[Band] = list(zip(bounds, [*bounds[1:], None if metric == "mae" else 1.0], strict=True))
    return Spread(metric, bands[np.count_nonzero(totals["below"] == 0)], bands[np.count_nonzero(totals["above"])])


class ScoreBands(AboutOutputs, frozen=True):
    overall: Annotated[float, Meta(gt=0)]

    @property
    def edges(self) -> Floats:
        edges: Floats = _SHARE_EDGES if self.target.task in _METRICS else self.overall * _ERROR_EDGES
        return edges

    def fields(self) -> Fields:
        return dict.fromkeys(["below", "above"], Field(Kind.RESIDUE, self.edges.shape))

    def answer(self, site: Holdings) -> Named:
        score, count = self._own_score(site), len(self.edges)
        if score is None:
            return dict.fromkeys(["below", "above"], np.zeros(count, np.int64))
        return {
            "below": np.where(score < self.edges, random_words(count), 0),
            "above": np.where(score >= self.edges, random_words(count), 0),
        }

    def _own_score(self, site: Holdings) -> float | None:
        if site.counts.subjects[self.part] < FEWEST_SUBJECTS:
            return None
        task = task_for(self.target)
        return task.metrics(task.totals(*self.outputs(site)))[_METRICS.get(self.target.task, "mae")].value
