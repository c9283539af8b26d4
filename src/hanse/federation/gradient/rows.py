"""Which rows a site trains on."""

from hanse.data.cohort import RowCounts
from hanse.federation.sites import Sites
from hanse.learning.weighting.trust import verdict_round
from hanse.study.settings import Settings


def releases_validation_rows(settings: Settings) -> bool:
    """Once the weights are learned, the validation rows join the training rows, so that none is wasted."""
    return settings.federation.weighting == "learned"


def trains_on_validation_rows(settings: Settings, round_number: int) -> bool:
    return releases_validation_rows(settings) and round_number > verdict_round(settings.training.rounds)


def rows_to_train(settings: Settings, counts: RowCounts) -> int:
    """They set a site's weight and its steps, from the first round on."""
    return counts.train + counts.validation * releases_validation_rows(settings)


def training_rows(sites: Sites, settings: Settings) -> dict[str, int]:
    return {name: rows_to_train(settings, sites.counts[name]) for name in sites.rows("train")}
