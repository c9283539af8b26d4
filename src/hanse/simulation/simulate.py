"""Running a study, or just its checks, with simulated sites."""

import os
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hanse.errors import InputError
from hanse.federation.coordinator import Outcome, coordinate
from hanse.federation.costs import Costs
from hanse.federation.holdings import Holdings
from hanse.federation.remote import Past, RemoteSites
from hanse.federation.requests import RoundDone, Snapshot
from hanse.federation.survey import Survey, survey
from hanse.plan.plan import Plan
from hanse.report.assembly import coordinators_record, trained_model
from hanse.report.record import Round
from hanse.report.result import Result, check_writable
from hanse.simulation import hindsight
from hanse.simulation.cluster import Cluster
from hanse.simulation.driver import Driver
from hanse.simulation.engine import Engine, ThisMachine
from hanse.simulation.resume import Resumption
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
    workers: int | None = None,
    cluster: Any = None,
    batched: bool | None = None,
    state: Path | None = None,
) -> Result:
    """Run a study with simulated sites. With `out`, also write the model, the result and the report.

    `progress`, such as `print`, is given a line at each step. `cluster` is a Dask scheduler's address or a client.
    `workers` and `batched` are chosen for you. An interrupted run goes on from what it kept in `state`, by default
    a folder in `out`. If training diverges, the last good model is still written before the error is raised.
    """
    if workers is not None and workers < 1:
        raise InputError("The number of workers must be at least 1.")
    if out is not None:
        check_writable(Path(out))
    plan = Plan(study if isinstance(study, Study) else Study.load(study))
    resumption = Resumption(plan.study, state or (None if out is None else Path(out) / "state"))
    began = time.perf_counter()
    engine = (
        ThisMachine(plan, workers, batched, progress) if cluster is None else Cluster(plan, cluster, batched, progress)
    )
    with closing(engine):
        outcome, rounds, costs = _train(plan, engine, resumption, began, progress)
        weights = outcome.fit.weights
        record = hindsight.with_own_records(coordinators_record(plan, outcome, rounds, costs), engine, weights)
        if hindsight.has_more_to_tell(record):
            announce = progress if cluster is None else _silently
            record = engine.with_all(partial(hindsight.with_all_rows, record, weights, announce))
        own_weights = engine.each(lambda site: site.prepared.learner.own_weights(weights))
    for code in plan.study.code:
        trust(code)
    result = Result(record, trained_model(plan, record, weights, own_weights))
    if out is not None:
        progress("Writing the report")
        if moved_to := result.save(out):
            result.record.notes.append(f"The run that was in this folder is now in {moved_to}.")
    resumption.finish()
    if outcome.fit.failure is not None:
        raise outcome.fit.failure
    return result


@dataclass(frozen=True)
class Rehearsal:
    survey: Survey
    sites: list[Holdings]


def rehearse(plan: Plan, progress: Announce = _silently) -> Rehearsal:
    """All of a run up to the first round of training."""
    engine = ThisMachine(plan, None, None, progress)
    sites = _sites(plan, engine, Past(), progress)
    found = Driver(engine, plan.settings).drive(survey(sites, plan.settings), lambda _: None)
    return Rehearsal(found, engine.with_all(lambda _, sites: sites))


def _train(
    plan: Plan, engine: Engine, resumption: Resumption, began: float, progress: Announce
) -> tuple[Outcome, list[Round], Costs]:
    saved, past, rounds = resumption.saved, Past(), []
    sites = _sites(plan, engine, past, progress)
    driver = Driver(engine, plan.settings, saved.driver if saved else None)
    if saved is not None:
        past.snapshot, rounds = Snapshot(saved.progress, saved.exponents), saved.rounds
        began -= rounds[-1].seconds if rounds else 0

    def observe(event: RoundDone | Snapshot) -> None:
        if isinstance(event, Snapshot):
            resumption.keep(event, driver.state, rounds)
        else:
            cost = driver.accounts.total()
            seconds = cost.parallel_seconds or time.perf_counter() - began
            rounds.append(Round(event.number, seconds, event.scores, event.missing, cost, event.shares))
            progress(event.describe())

    outcome = driver.drive(coordinate(plan, sites), observe)
    if saved is not None:
        outcome.fit.notes.append(f"The run was interrupted, and went on after round {saved.progress.round}.")
    return outcome, rounds, driver.accounts.costs()


def _sites(plan: Plan, engine: Engine, past: Past, progress: Announce) -> RemoteSites:
    plan.check_sites(engine.names)
    progress("Agreeing on the features")
    return RemoteSites(engine.names, plan.scheme, past, may_drop_out=False)
