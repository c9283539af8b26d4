"""A whole study, from the coordinator's side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from hanse.arrays import Named
from hanse.data.cohort import RowCounts
from hanse.data.schema import Schema
from hanse.federation.evaluation import OwnScores, evaluate
from hanse.federation.messages import Program, RoundDone
from hanse.federation.method import Fit, Method
from hanse.federation.sites import RemoteSites
from hanse.federation.survey import Survey, survey
from hanse.models.metrics import Scores
from hanse.secure.interface import Scheme
from hanse.study.settings import Settings


class Parts(Protocol):
    """What a study's settings come to. `hanse.plan` works them out."""

    @property
    def settings(self) -> Settings: ...
    @property
    def scheme(self) -> Scheme: ...
    @property
    def method(self) -> Callable[[Schema], Method]: ...


@dataclass(frozen=True)
class Outcome:
    survey: Survey
    counts: dict[str, RowCounts]
    fit: Fit
    scores: Scores
    site_scores: dict[str, Scores]  # Empty unless the study shares them.


def prepare(parts: Parts, sites: RemoteSites) -> Program[Survey]:
    yield from sites.connect()
    return (yield from survey(sites, parts.settings))


def coordinate(parts: Parts, names: Sequence[str]) -> Program[Outcome]:
    sites = RemoteSites(names, parts.scheme)
    found = yield from prepare(parts, sites)
    target = found.schema.target

    def after_round(number: int, rounds: int | None, weights: Named) -> Program[None]:
        scores = yield from evaluate(sites, target, weights, "test", in_full=False)
        yield RoundDone(number, rounds, scores)

    fit = yield from parts.method(found.schema).fit(sites, after_round)
    scores = yield from evaluate(sites, target, fit.weights, "test", in_full=True)
    site_scores = {}
    if parts.settings.security.share_site_metrics:
        site_scores = yield from sites.tell(OwnScores(fit.weights))
    return Outcome(found, sites.counts, fit, scores, site_scores)
