"""How many sites a study's training sums cover."""

from hanse.data.schema import FEWEST_SITES
from hanse.study.settings import Settings


def needs_single_updates(settings: Settings) -> bool:
    """Under masks, each site applies a norm bound itself."""
    federation = settings.federation
    return settings.security.aggregation == "none" and (federation.rule != "mean" or federation.norm_bound is not None)


def buffer_size(settings: Settings, site_count: int) -> int:
    """The fewest sites whose updates an asynchronous commit mixes."""
    default = 1 if settings.security.aggregation == "none" else FEWEST_SITES
    return min(settings.federation.buffer or default, site_count)


def quorum(settings: Settings, invited: int) -> int:
    return min(invited, settings.federation.quorum or max(FEWEST_SITES, invited // 2 + 1))


def usual_sum(settings: Settings, site_count: int) -> int:
    """When no site is missing."""
    federation = settings.federation
    if federation.schedule == "async":
        return buffer_size(settings, site_count)
    return min(federation.sites_per_round or site_count, federation.evaluators or site_count, site_count)


def smallest_sum(settings: Settings, site_count: int) -> int:
    """That a site agrees to be in."""
    if settings.federation.schedule == "async":
        return buffer_size(settings, site_count)
    return min(max(FEWEST_SITES, settings.federation.quorum or 0), usual_sum(settings, site_count))
