"""When sites train, and how their updates are weighted and sent, in sentences."""

from hanse.federation.gradient.commit import has_commit_rule
from hanse.federation.gradient.validation import score_for
from hanse.federation.sizes import buffer_size, needs_single_updates
from hanse.report.formatting import counted, percent
from hanse.report.record import Record
from hanse.study.settings import Federation, Settings

_WEIGHTINGS = {
    "size": "Each site counts in proportion to its training rows.",
    "uniform": "Every site counts the same, whatever its size.",
    "recency": "By recency (FedRec): the more batches other sites finished while a site was training, the less its "
    "model counts. Its size plays no part.",
    "staleness": "By staleness (FedAsync): each update pulls the shared model part of the way towards the site's, "
    "and less so the more updates came in while that site was training.",
    "learned": "Learned. Each site starts with its share of the rows, and holds out some for validation. In up to "
    "three reviews in the first half of the rounds, a site whose gradient pulls against that of all validation rows is "
    "doubted and loses weight. At half time, each site's rows are held against the trusted sites' validation rows. On "
    "strong evidence it is named and its weight goes to about zero, on weak evidence it keeps its lowered weight, and "
    "otherwise it gets all its weight back. The validation rows are then trained on. Weight always stays spread over "
    "at least three sites, and no site sees another's model.",
}
_SCORES = {
    "geometric-mean": "the geometric mean over classes of the share found",
    "micro-accuracy": "its accuracy",
    "macro-accuracy": "its balanced accuracy",
    "inverse-mse": "the inverse of its mean squared error",
    "inverse-mae": "the inverse of its mean absolute error",
    "concordance": "its C-index within sites",
}


def policy(record: Record) -> dict[str, str]:
    """By topic. None of it applies to an exact fit."""
    if record.algorithm == "newton":
        return {}
    federation = record.settings.federation
    topics = {"Schedule": _schedule(record.settings, len(record.sites)), "Weighting": _weighting(record)}
    if has_commit_rule(record.settings):
        topics["When a site sends"] = (
            f"Once more than {counted(federation.commit_misses, 'epoch')} failed to lower its smoothed validation loss "
            f"by {percent(federation.commit_threshold)}, or sooner if its model grows unusually stale."
        )
    if federation.norm_bound is not None:
        is_checked = needs_single_updates(record.settings)
        topics["Norm bound"] = f"A change longer than {federation.norm_bound:g} is shrunk to that length. " + (
            "The coordinator does this."
            if is_checked
            else "Under masks each site does this itself, so a liar need not."
        )
    if federation.step_correction:
        topics["Step correction"] = (
            "Each site's change is scaled to allow for its number of steps (FedNova), so that a site does not pull "
            "the model its way just by taking more of them."
        )
    if federation.fairness:
        topics["Fairness"] = (
            f"q-FedAvg with q = {federation.fairness:g}: a site's weight is also multiplied by its training loss to "
            "the power q, so sites that the model serves badly count for more."
        )
    topics["Updates"] = (
        f"Rounded to {federation.update_bits} bits a value. Each site adds what the rounding lost to its next update."
        if federation.update_bits
        else "Not compressed."
    )
    return topics


def _weighting(record: Record) -> str:
    settings, federation = record.settings, record.settings.federation
    if federation.rule != "mean":
        return f"{_rule(federation)} A site's size plays no part."
    if federation.weighting == "validation":
        where = f"{federation.evaluators:,} sites drawn anew each time" if federation.evaluators else "all sites"
        return (
            f"Distributed Validation Weighting: each site's model is scored on the validation rows of {where}, which "
            f"thus see it. Its weight is that score, {_SCORES[score_for(settings, record.schema.target)]}, and its "
            "size plays no part. After the last round the sites are examined, which can name one but changes no weight."
        )
    can_start_again = federation.weighting == "learned" and settings.model.name == "linear"
    again = " If a site is named, a linear model starts again from scratch."
    return _WEIGHTINGS[federation.weighting] + again * (can_start_again and federation.schedule != "async")


def _rule(federation: Federation) -> str:
    if federation.rule == "median":
        return "The median: each parameter moves by the middle one of the sites' changes to it."
    liars = f"{federation.liars:,}" if federation.liars else "as many as may lie, by default up to a third of the sites"
    if federation.rule == "trimmed-mean":
        return (
            "The trimmed mean: for each parameter, the sites' changes are averaged without the highest and the lowest "
            f"(at each end, {liars})."
        )
    return f"Multi-Krum: the sites' changes are averaged without those furthest from their neighbours ({liars})."


def _schedule(settings: Settings, site_count: int) -> str:
    federation = settings.federation
    if federation.schedule == "sync":
        return "Synchronous: a round ends when its slowest site has finished, and the faster ones wait."
    if federation.schedule == "semi-sync":
        return (
            f"Semi-synchronous, with λ = {federation.lambda_:g}: after a first round of one epoch, all sites train "
            "for the same time, λ times the longest that any takes for an epoch. Faster sites do more batches "
            "instead of waiting."
        )
    buffer = buffer_size(settings, site_count)
    mixing = "with each update" if buffer == 1 else f"whenever at least {counted(buffer, 'update')} are ready"
    return (
        f"Asynchronous: each site trains at its own pace, and the shared model changes {mixing}. "
        "A round lasts until every site has sent an update."
    )
