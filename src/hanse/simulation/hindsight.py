"""Figures that only a simulation can give, because it holds every site's rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from hanse.arrays import Named
from hanse.data.cohort import Split
from hanse.data.rows import Rows, join_rows
from hanse.errors import HanseError
from hanse.federation.averaging import Averaging
from hanse.federation.evaluation import evaluate
from hanse.federation.exact_fit import ExactFit, SeparationError
from hanse.federation.holdings import Holdings
from hanse.federation.method import Method, unobserved
from hanse.federation.sites import LocalSites, run_locally
from hanse.models.metrics import Scores, undefined
from hanse.models.tasks import task_for
from hanse.models.tasks.survival import concordance, concordance_totals
from hanse.report.record import Baselines

BASELINE_TOLERANCE = 1e-7  # A site that lacks a class has its optimum at infinity, so it must stop somewhere.


class _OneParty(LocalSites):
    """All test rows at one party, but with the federation's histogram bins, so that equal models score equal."""

    def __init__(self, holdings: Holdings, fewest_subjects: int) -> None:
        super().__init__(holdings)
        self.fewest_subjects = fewest_subjects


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
    own_rows = [site.prepared.rows for site in sites]
    pooled = Split(*(join_rows(parts) for parts in zip(*own_rows, strict=True)))
    if isinstance(method, ExactFit):
        method = replace(method, site_intercepts=False, tolerance=BASELINE_TOLERANCE)

    def scores_of(name: str, rows: Split[Rows]) -> Scores:
        announce(f"Training for comparison: {name}")
        return _train_alone(method, sites[0], name, replace(rows, test=pooled.test), fewest_subjects)

    local = {site.name: scores_of(site.name, rows) for site, rows in zip(sites, own_rows, strict=True)}
    return Baselines(scores_of("all rows pooled", pooled), local)


def _train_alone(method: Method, like: Holdings, name: str, rows: Split[Rows], fewest_subjects: int) -> Scores:
    target = like.prepared.schema.target
    if isinstance(method, Averaging) and not len(rows.validation):
        training = msgspec.structs.replace(method.settings.training, patience=None)
        method = replace(method, settings=msgspec.structs.replace(method.settings, training=training))
    prepared = replace(like.prepared, rows=rows, learner=method.learner(rows.train))
    party = replace(like, name=name, stage=prepared)
    try:
        if not len(rows.train):
            raise HanseError("The site has no training rows.")
        fit = run_locally(method.fit(LocalSites(party), unobserved))
        if fit.failure is not None:
            raise fit.failure
        scores = run_locally(evaluate(_OneParty(party, fewest_subjects), target, fit.weights, "test", in_full=True))
    except HanseError as error:
        if isinstance(error, SeparationError) and isinstance(method, ExactFit):
            # A site on its own would fall back on a penalty, so that is the fair comparison.
            return _train_alone(replace(method, l2="auto"), like, name, rows, fewest_subjects)
        scores = dict.fromkeys(task_for(target).metric_names, undefined(error.cause))
    if target.task == "survival":
        del scores["loss"]  # Its risk sets span all sites, so it cannot be held against the federation's.
    return of_one_party(scores)
