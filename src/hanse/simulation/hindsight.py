"""Figures that only a simulation can give, because it holds every site's rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from hanse.arrays import Named
from hanse.data.cohort import Split
from hanse.data.corruption import corruptions_of
from hanse.data.rows import Rows, join_rows
from hanse.data.schema import FEWEST_SUBJECTS
from hanse.errors import HanseError
from hanse.federation.evaluation import evaluate, scores_at_hand
from hanse.federation.exact_fit import ExactFit, SeparationError
from hanse.federation.gradient.averaging import Averaging
from hanse.federation.gradient.merit import weighs_by_merit
from hanse.federation.holdings import Holdings
from hanse.federation.method import Method, unobserved
from hanse.federation.sites import LocalSites, run_locally
from hanse.models.metrics import Scores, undefined
from hanse.models.tasks import task_for
from hanse.models.tasks.survival import concordance, concordance_totals
from hanse.plan.plan import Plan
from hanse.report.assembly import own_record
from hanse.report.record import Baselines, Record
from hanse.simulation.engine import Engine
from hanse.study.settings import Federation, Training

BASELINE_TOLERANCE = 1e-7  # A site that lacks a class has its optimum at infinity, so it must stop somewhere.


class _OneParty(LocalSites):
    """All test rows at one party, but with the federation's histogram bins, so that equal models score equal."""

    def __init__(self, holdings: Holdings, fewest_subjects: int) -> None:
        super().__init__(holdings)
        self.fewest_subjects = fewest_subjects


def with_own_records(record: Record, engine: Engine, weights: Named) -> Record:
    shares = {name: site.weight for name, site in record.sites.items()}
    own = engine.each(lambda site: own_record(site, weights, shares[site.name]))
    own = {name: msgspec.structs.replace(site, scores=of_one_party(site.scores or {})) for name, site in own.items()}
    return msgspec.structs.replace(record, is_simulated=True, sites=own)


def has_more_to_tell(record: Record) -> bool:
    is_withheld = any(metric.value is None for metric in record.scores.values())
    has_tests = any(site.counts.test for site in record.sites.values())
    return has_tests and (
        record.settings.simulation.baselines or is_withheld or record.schema.target.task == "survival"
    )


def with_all_rows(
    record: Record, weights: Named, announce: Callable[[str], None], plan: Plan, sites: list[Holdings]
) -> Record:
    target, scores, notes, fewest_subjects = record.schema.target, record.scores, record.notes, FEWEST_SUBJECTS
    if missing := [metric for metric in scores.values() if metric.value is None]:
        unfloored = scores_at_hand(LocalSites(*sites), target, weights)
        if sum(metric.value is None for metric in unfloored.values()) < len(missing):
            notes = [*notes, f"Across real sites some of these metrics would be withheld. {missing[0].remark}"]
            scores, fewest_subjects = unfloored, 1
    if target.task == "survival":
        scores = over_all_pairs(sites, weights) | scores
    record = msgspec.structs.replace(record, scores=scores, notes=notes)
    if not plan.settings.simulation.baselines or record.failure is not None:
        return record
    return msgspec.structs.replace(
        record, baselines=baselines(plan.method(record.schema), sites, fewest_subjects, announce)
    )


def over_all_pairs(sites: Sequence[Holdings], weights: Named) -> Scores:
    """The C-index, also between rows at different sites."""
    tests = [site.prepared.rows.test for site in sites]
    risks = [site.prepared.learner.outputs(weights, rows)[:, 0] for site, rows in zip(sites, tests, strict=True)]
    if not np.isfinite(np.concatenate(risks)).all():
        return {"c_index": undefined("The model's outputs are not finite.")}
    totals = concordance_totals(np.concatenate(risks), np.concatenate([rows.targets for rows in tests]))
    return {"c_index": concordance(totals)}


def of_one_party(scores: Scores) -> Scores:
    """Where one party holds the rows, the pairs within it are all the pairs."""
    return {name.removesuffix("_within_sites"): metric for name, metric in scores.items()}


def baselines(
    method: Method, sites: Sequence[Holdings], fewest_subjects: int, announce: Callable[[str], None]
) -> Baselines:
    """With the federation's coding of the features, and with no intercept or baseline hazard for each site."""
    own_rows = [_as_usual(site) for site in sites]
    pooled = Split(*(join_rows(parts) for parts in zip(*own_rows, strict=True)))
    if isinstance(method, ExactFit):
        method = replace(method, site_intercepts=False, tolerance=BASELINE_TOLERANCE)

    def scores_of(name: str, rows: Split[Rows]) -> Scores:
        announce(f"Training for comparison: {name}")
        return _train_alone(method, sites[0], name, replace(rows, test=pooled.test), fewest_subjects)

    local = {site.name: scores_of(site.name, rows) for site, rows in zip(sites, own_rows, strict=True)}
    found = Baselines(scores_of("all rows pooled", pooled), local)
    settings = sites[0].settings
    if not isinstance(method, Averaging) or not weighs_by_merit(settings):
        return found

    def averaged(name: str, chosen: Callable[[str], bool]) -> Scores | None:
        announce(f"Training for comparison: {name}")
        parties = [
            _party(method, site, site.name, rows)
            for site, rows in zip(sites, own_rows, strict=True)
            if chosen(site.name)
        ]
        fit = run_locally(_plain(method, settings.training).fit(LocalSites(*parties), unobserved)) if parties else None
        if fit is None or fit.failure is not None:
            return None
        return _scores_on(_party(method, sites[0], name, pooled), fit.weights, fewest_subjects)

    is_corrupted = bool(settings.simulation.corruption)
    return msgspec.structs.replace(
        found,
        by_size=averaged("plain averaging", lambda _: True),
        clean_sites=averaged("the clean sites", lambda name: not corruptions_of(name, settings))
        if is_corrupted
        else None,
    )


def _as_usual(site: Holdings) -> Split[Rows]:
    """A baseline has no use for the rows that were held out to weigh sites, but to train on them."""
    rows, settings = site.prepared.rows, site.settings
    is_spare = settings.federation.weighs_on_validation_rows
    return replace(rows, train=site.prepared.with_validation_rows) if is_spare else rows


def _plain(method: Averaging, training: Training) -> Averaging:
    return replace(
        method, settings=msgspec.structs.replace(method.settings, training=training, federation=Federation())
    )


def _party(method: Method, like: Holdings, name: str, rows: Split[Rows]) -> Holdings:
    return replace(
        like, name=name, stage=replace(like.prepared, rows=rows, learner=method.learner(rows.train)), carried={}
    )


def _scores_on(party: Holdings, weights: Named, fewest_subjects: int) -> Scores:
    target = party.prepared.schema.target
    scores = run_locally(evaluate(_OneParty(party, fewest_subjects), target, weights, "test", in_full=True))
    if target.task == "survival":
        del scores["loss"]  # Its risk sets span all sites, so it cannot be held against the federation's.
    return of_one_party(scores)


def _train_alone(method: Method, like: Holdings, name: str, rows: Split[Rows], fewest_subjects: int) -> Scores:
    target = like.prepared.schema.target
    if isinstance(method, Averaging):
        training = method.settings.training
        method = _plain(method, training if len(rows.validation) else msgspec.structs.replace(training, patience=None))
    party = _party(method, like, name, rows)
    try:
        if not len(rows.train):
            raise HanseError("The site has no training rows.")
        fit = run_locally(method.fit(LocalSites(party), unobserved))
        if fit.failure is not None:
            raise fit.failure
        return _scores_on(party, fit.weights, fewest_subjects)
    except HanseError as error:
        if isinstance(error, SeparationError) and isinstance(method, ExactFit):
            # A site on its own would fall back on a penalty, so that is the fair comparison.
            return _train_alone(replace(method, l2="auto"), like, name, rows, fewest_subjects)
        names = [name for name in task_for(target).metric_names if (name, target.task) != ("loss", "survival")]
        return of_one_party(dict.fromkeys(names, undefined(error.cause)))
