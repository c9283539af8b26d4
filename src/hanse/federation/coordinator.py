"""A whole study, from the coordinator's side."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from hanse.arrays import Named
from hanse.data.cohort import RowCounts
from hanse.data.schema import Schema
from hanse.federation.evaluation import ShareScores, evaluate
from hanse.federation.method import Fit, Method
from hanse.federation.requests import Program, RoundDone
from hanse.federation.sites import MissingSiteError, Sites
from hanse.federation.spread import Spread, spread_over_sites
from hanse.federation.survey import Survey, survey
from hanse.models.metrics import Scores, undefined
from hanse.models.tasks import task_for
from hanse.secure.encoding import NotFiniteError
from hanse.study.settings import Settings


class Parts(Protocol):
    """What a study's settings come to. `hanse.plan` works them out."""

    @property
    def settings(self) -> Settings: ...
    @property
    def method(self) -> Callable[[Schema], Method]: ...


@dataclass(frozen=True)
class Outcome:
    survey: Survey
    counts: dict[str, RowCounts]
    fit: Fit
    scores: Scores
    site_scores: dict[str, Scores]  # Empty unless the study shares them.
    spread: Spread | None  # In their place.


def coordinate(parts: Parts, sites: Sites) -> Program[Outcome]:
    found = yield from survey(sites, parts.settings)
    target = found.schema.target

    def after_round(done: RoundDone, weights: Named | None) -> Program[None]:
        if weights is not None:
            with suppress(MissingSiteError):  # The curve can do without a point.
                done = replace(done, scores=(yield from evaluate(sites, target, weights, "test", in_full=False)))
        yield done

    fit = yield from parts.method(found.schema).fit(sites, after_round)
    try:
        scores = yield from evaluate(sites, target, fit.weights, "test", in_full=True)
    except (MissingSiteError, NotFiniteError) as error:
        scores = dict.fromkeys(task_for(target).metric_names, undefined(error.cause))
    site_scores, spread = {}, None
    if parts.settings.security.share_site_metrics:
        site_scores = yield from sites.tell(ShareScores(fit.weights))
    else:
        with suppress(MissingSiteError, NotFiniteError):
            spread = yield from spread_over_sites(sites, target, fit.weights, scores)
    return Outcome(found, sites.counts, fit, scores, site_scores, spread)
