"""Running a study, or just its checks, on one machine."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hanse.data.schema import FEWEST_SUBJECTS
from hanse.federation.coordinator import Outcome, coordinate
from hanse.federation.evaluation import scores_at_hand, why_withheld
from hanse.federation.holdings import Holdings
from hanse.federation.remote import RemoteSites
from hanse.federation.requests import RoundDone
from hanse.federation.site import Site
from hanse.federation.sites import LocalSites
from hanse.federation.survey import Survey, survey
from hanse.plan.plan import Plan
from hanse.report.assembly import coordinators_record, own_record, trained_model
from hanse.report.record import Record, Round
from hanse.report.result import Result, check_writable
from hanse.simulation import hindsight
from hanse.simulation.driver import drive
from hanse.simulation.sources import site_samples
from hanse.study.study import Study
from hanse.study.trust import trust

Announce = Callable[[str], None]


def _silently(_: str) -> None:
    pass


def simulate(
    study: Study | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    progress: Announce = _silently,
) -> Result:
    """Run a study with every site in this process. With `out`, also write the model, the result and the report.

    `progress`, such as `print`, is given a line at each step. If training diverges, the last good model is
    still written to `out` before the error is raised.
    """
    if out is not None:
        check_writable(Path(out))
    result, outcome = _run(Plan(study if isinstance(study, Study) else Study.load(study)), progress)
    if out is not None:
        progress("Writing the report")
        if moved_to := result.save(out):
            result.record.notes.append(f"The run that was in this folder is now in {moved_to}.")
    if outcome.fit.failure is not None:
        raise outcome.fit.failure
    return result


@dataclass(frozen=True)
class Rehearsal:
    survey: Survey
    sites: list[Holdings]


def rehearse(plan: Plan, progress: Announce = _silently) -> Rehearsal:
    """All of a run up to the first round of training."""
    sites = make_sites(plan, progress)
    remote = RemoteSites(list(sites), plan.scheme)
    found = drive(survey(remote, plan.settings), sites, lambda _: None)
    return Rehearsal(found, [site.holdings for site in sites.values()])


def _run(plan: Plan, progress: Announce) -> tuple[Result, Outcome]:
    began = time.perf_counter()
    sites, rounds = make_sites(plan, progress), []

    def on_round(done: RoundDone) -> None:
        rounds.append(Round(done.number, time.perf_counter() - began, done.scores, done.missing))
        progress(done.describe())

    outcome = drive(coordinate(plan, RemoteSites(list(sites), plan.scheme)), sites, on_round)
    holdings = [site.holdings for site in sites.values()]
    record = _with_hindsight(coordinators_record(plan, outcome, rounds), plan, outcome, holdings, progress)
    for code in plan.study.code:
        trust(code)
    return Result(record, trained_model(plan, record, outcome.fit.weights, holdings)), outcome


def make_sites(plan: Plan, progress: Announce = _silently) -> dict[str, Site]:
    holdings = [plan.holdings(name, sample, test) for name, sample, test in site_samples(plan.study, progress)]
    roster = sorted(site.name for site in holdings)
    plan.check_site_count(len(roster))
    progress("Agreeing on the features")
    return {site.name: Site(site, plan.scheme, roster) for site in holdings}


def _with_hindsight(record: Record, plan: Plan, outcome: Outcome, sites: list[Holdings], progress: Announce) -> Record:
    weights, target, together = outcome.fit.weights, record.schema.target, LocalSites(*sites)
    scores, notes, fewest_subjects = record.scores, record.notes, FEWEST_SUBJECTS
    has_tests = not why_withheld(together, "test")
    if has_tests and (missing := [metric for metric in scores.values() if metric.value is None]):
        unfloored = scores_at_hand(together, target, weights)
        if sum(metric.value is None for metric in unfloored.values()) < len(missing):
            notes = [*notes, f"Across real sites some of these metrics would be withheld. {missing[0].remark}"]
            scores, fewest_subjects = unfloored, 1
    if target.task == "survival":
        scores = hindsight.over_all_pairs(sites, weights) | scores

    own = {site.name: own_record(site, weights, record.sites[site.name].weight) for site in sites}
    own = {name: replace(site, scores=hindsight.of_one_party(site.scores or {})) for name, site in own.items()}
    baselines = None
    if plan.settings.simulation.baselines and has_tests and outcome.fit.failure is None:
        baselines = hindsight.baselines(plan.method(record.schema), sites, fewest_subjects, progress)
    return replace(record, is_simulated=True, scores=scores, notes=notes, sites=own, baselines=baselines)
