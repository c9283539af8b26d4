"""What weighing the sites, or guarding against liars, discloses beyond an ordinary study."""

from typing import NamedTuple

from hanse.federation.sizes import needs_single_updates
from hanse.study.settings import Settings

_YARDSTICK = (
    "To examine the sites, once: for each class with enough validation people, its rows and the model's summed "
    "probabilities in them. For other targets, sums of the targets, predictions and their products, or of "
    "pairs in order."
)
_EVIDENCE = (
    "For a site that the model fits far worse than the others: the figure that shows it, which may be the site's mean "
    "target, or two classes and the site's rows in one."
)


class Additions(NamedTuple):
    sums: list[str]
    coordinator: list[str]
    sites: list[str]
    cautions: list[str]


def additions(settings: Settings) -> Additions:
    federation, more = settings.federation, Additions([], [], [], [])
    if federation.weighs_on_validation_rows:
        more.sums.append(_YARDSTICK)
        more.coordinator.append(_EVIDENCE)
        more.sites.append(
            "Each site's weight, which sites are doubted, the evidence against any suspect, "
            "and the sum that sites are examined against."
        )
        more.cautions.append(
            "The sum that sites are examined against leaves out the doubted ones, and their weight in training falls. "
            "Comparing sums then shows roughly what those sites sent and their rows by class, and exactly how many "
            "validation people they have in a class with under five."
        )
    if federation.weighting == "learned":
        more.sums.append(
            "To learn the weights, in up to three reviews: the model's score on the validation rows, by class, and its "
            "gradient. Once, the training rows by class, and the validation people above and below each input's "
            "middle, up to five a site."
        )
        more.coordinator.append(
            "In each review, two rounded numbers a site: how its rows line up with that gradient, and a margin that "
            "shows how unusual its mix of classes is."
        )
        more.sites.append("The pooled validation gradient, and each class's share of all rows.")
    if federation.weighting == "validation":
        more.sums.append(
            "For each site's model, each time: its hits by class, its errors or its pairs in order, "
            "on the validation rows."
        )
        more.coordinator.append("The pooled score of each site's model. The model itself passes through sealed.")
        more.sites.append("Each site's own model, each time that it is scored.")
        more.cautions.append(
            "Sites see one another's own models, which can reveal training rows, and a site that sides with the "
            "coordinator can pass them on. If the sites that score change from one time to the next, the sums show "
            "single sites' validation rows by class, and a class may be scored on fewer than five people."
        )
    if needs_single_updates(settings):
        more.cautions.append(
            "The coordinator reads each site's change. Lies in the statistics and metrics are not caught."
        )
    elif federation.norm_bound is not None:
        more.sums.append("How many sites' changes were beyond the norm bound, in each round.")
        more.cautions.append(
            "Under masks each site applies the norm bound itself, so it holds against errors but not lies. For the "
            "coordinator to apply it, set 'security.aggregation' to \"none\"."
        )
    return more
