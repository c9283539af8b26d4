"""When sites train, and how their updates are weighted and sent, in sentences."""

from hanse.federation.sizes import buffer_size
from hanse.report.formatting import counted
from hanse.report.record import Record
from hanse.study.settings import Settings

_WEIGHTINGS = {
    "size": "Each site counts in proportion to its training rows.",
    "uniform": "Every site counts the same, whatever its size.",
    "recency": "By recency (FedRec): the more batches other sites finished while a site was training, the less its "
    "model counts. Its size plays no part.",
    "staleness": "By staleness (FedAsync): each update pulls the shared model part of the way towards the site's, "
    "and less so the more updates came in while that site was training.",
}


def policy(record: Record) -> dict[str, str]:
    """By topic. None of it applies to an exact fit."""
    if record.algorithm == "newton":
        return {}
    federation = record.settings.federation
    topics = {"Schedule": _schedule(record.settings, len(record.sites)), "Weighting": _WEIGHTINGS[federation.weighting]}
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
