"""Who sees what in the study at hand, in words for a data-protection officer."""

from collections.abc import Mapping

from msgspec import Struct

from hanse.data.cohort import RowCounts
from hanse.data.schema import DOMINANT_SHARE, FEWEST_SITES, FEWEST_SUBJECTS, Schema
from hanse.federation.sizes import buffer_size
from hanse.plan.merit_disclosure import additions
from hanse.plan.plan import Plan
from hanse.plan.soundness import seeks_pooled_fit
from hanse.secure.members import MOST_SITES_FULLY_CONNECTED, reach

DOMINANT_PAIR = 0.95


class Disclosure(Struct, frozen=True):
    stays: list[str]  # At each site.
    sums: list[str]  # What is added up over sites.
    parties: dict[str, list[str]]  # What each sees.
    cautions: list[str]


def who_sees_what(
    plan: Plan,
    site_count: int | None,
    schema: Schema | None = None,
    counts: Mapping[str, RowCounts] | None = None,
) -> Disclosure:
    """Before the data are read, what is None is unknown, and the words cover what may happen."""
    settings, is_masked = plan.settings, plan.scheme.hides_single_sites
    is_exact = plan.prefers_exact_fit if schema is None else plan.method(schema).algorithm == "newton"
    shares_metrics, more = settings.security.share_site_metrics, additions(settings)
    algorithm = settings.training.algorithm if schema is None else plan.method(schema).algorithm
    has_controls = algorithm == "scaffold" or (algorithm == "auto" and not is_exact and seeks_pooled_fit(settings))

    stays = [
        "Every record, with its identifiers, dates and free text.",
        f"Single people's values, the lowest and highest among them. A value or a label is named only if the study "
        f"declares it, or at least {FEWEST_SUBJECTS} people at one site share it.",
        *["The site's own metrics, except that the worst and the best site's show roughly."]
        * (is_masked and not shares_metrics),
        *["The site's own intercept."] * settings.model.site_intercepts,
    ]
    in_the_open = [
        "Each site's name, its column names, and how many rows and people it uses.",
        *["How many batches each site trains on, and how long that takes it."] * (not is_exact),
        *["Each site's own metrics on its test rows."] * shares_metrics,
    ]
    seen_sums = (
        "The sums over sites. Each site's part is masked, and unreadable on its own."
        if is_masked
        else "Each site's own part of every sum, unmasked."
    )
    parties = {
        "The coordinator": [*in_the_open, seen_sums, "The model.", *more.coordinator],
        "Another site": [
            "The model each time it changes, the agreed labels, means and standard deviations, which labels more than "
            "one site holds, and the edges of any histogram's bins.",
            f"For each column in the model: how many values there are in all, and how many people have each label, if "
            f"at least {FEWEST_SUBJECTS} do. A site takes its own part from these, to check its units and codes.",
            *["SCAFFOLD's mean gradient over all sites."] * has_controls,
            *more.sites,
            "The other sites' names, numbers of rows, traffic and speeds, and the results on all sites' test rows.",
            *["The pooled Hessian and gradient, to choose the penalty."] * (is_exact and settings.model.l2 == "auto"),
        ],
        "The coordinator together with some sites": [
            "The sums over the remaining sites. If only one remains, that is its own part."
            if is_masked
            else "Each site's own part of every sum."
        ],
    }
    sums, cautions = _sums(plan, schema, is_exact, has_controls), _cautions(plan, is_exact, site_count, counts or {})
    return Disclosure(stays, [*sums, *more.sums], parties, [*more.cautions, *cautions])


def _sums(plan: Plan, schema: Schema | None, is_exact: bool, has_controls: bool) -> list[str]:
    fitting = (
        "For the fit, in each round: the loss, its gradient and its Hessian, which holds the inputs' "
        "cross-products. To choose the penalty, leave-one-out losses."
        if is_exact
        else "For training, in each round: the change to the model's trainable weights and to its buffers, such as "
        "batch normalisation's means and counters. Frozen weights do not travel."
    )
    histogram = (
        "For the AUC: a histogram of the test rows' scores without their classes, in which a bin may hold one "
        f"person, and then one by class, whose bins each hold at least {FEWEST_SUBJECTS}."
    )
    scaffold = "SCAFFOLD's change in the mean gradient, in each round."
    fairness = "For fairness, in each round: the training loss to the power q, and the size of the change."
    bands = (
        "Flags that show the bands that the worst and the best site's scores lie in. A band is 5 points of "
        "accuracy or C-index, or about a fifth of the error. They have no name, but row counts may point to a site."
    )
    return [
        "The rows left out, and for each column: what kind it is, how many people and sites have each label or "
        "a missing value, and its sum and sum of squares. A count may be small, but a small group's values are "
        "not summed.",
        "The labels that sites propose, with no name attached. A count can still match a site's number of rows.",
        "For each pair of indicators, how many people they differ in, up to five a site.",
        fitting,
        *[scaffold] * has_controls,
        *[fairness] * bool(plan.settings.federation.fairness),
        "Flags that show, within a factor of two or more, how large the largest part of a sum is.",
        "For the metrics: counts, and powers of the errors and targets, on held-out rows.",
        *[histogram] * (schema is None or schema.target.task == "classification"),
        *[bands] * (not plan.settings.security.share_site_metrics),
    ]


def _cautions(plan: Plan, is_exact: bool, site_count: int | None, counts: Mapping[str, RowCounts]) -> list[str]:
    settings, sizes = plan.settings, {name: own.train for name, own in counts.items()}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    share = sizes[largest] / sum(sizes.values()) if largest is not None else 0.0
    pair = sum(sorted(sizes.values())[-2:]) / max(sum(sizes.values()), 1)
    sampled = settings.federation.sites_per_round
    cautions = {
        "With two sites, each can take its own part from a sum or from the model, and so learns the other's.": (
            site_count == FEWEST_SITES - 1
        ),
        f"Site {largest} holds {share:.0%} of the training rows, so the sums are close to its own.": (
            len(sizes) > 1 and share >= DOMINANT_SHARE
        ),
        f"Two sites hold {pair:.0%} of the training rows, so each can nearly work out the other's sums.": (
            len(sizes) >= FEWEST_SITES and pair >= DOMINANT_PAIR
        ),
        "Rounds cover different sites. Comparing their sums shows roughly what single sites sent, the more so "
        "where one site outweighs the others in its round.": sampled is not None
        and (site_count is None or sampled < site_count),
        "Each asynchronous sum covers other sites, often only a few. Comparing them shows roughly what single sites "
        "sent.": settings.federation.schedule == "async" and plan.scheme.hides_single_sites,
        "Sites mix in their updates one at a time, so another site can work out single ones from the models.": (
            settings.federation.schedule == "async" and buffer_size(settings, site_count or FEWEST_SITES) < FEWEST_SITES
        ),
        "A site that is far quicker than the others trains far more in a round, so the sums lean towards its own.": (
            settings.federation.schedule == "semi-sync" and not settings.federation.step_correction
        ),
        "Fairness weights each site by its loss, which no one else sees. If one site's is far above the others', "
        "the sums are close to that site's own.": bool(settings.federation.fairness),
        "A round that a real site misses goes on without it, which shows roughly what that site sends.": (
            not is_exact and (site_count is None or site_count > (settings.federation.quorum or FEWEST_SITES))
        ),
        f"In a sum of over {MOST_SITES_FULLY_CONNECTED} sites, each masks with only "
        f"{2 * reach(site_count or 100_000)} or fewer others, drawn at random. If those all side with the coordinator, "
        "they can read its part. While at most a third of the sum's sites do, "
        "the chance that any part shows is below 2^-40.": (
            plan.scheme.hides_single_sites and (site_count is None or site_count > MOST_SITES_FULLY_CONNECTED)
        ),
        "Rows are counted as people, since 'data.subject' is not set. Set it if a person can have several rows.": (
            settings.data.subject is None
        ),
        "Each site runs the study's own Python code, with access to its data: "
        f"{', '.join(dict.fromkeys(code.file for code in plan.study.code)) or 'given in Python'}.": bool(
            plan.study.own_model is not None or plan.study.own_loss is not None
        ),
    }
    return [
        *(caution for caution, applies in cautions.items() if applies),
        "Sums and models are not anonymous. This study has no differential privacy, so nothing bounds what they "
        "say about a person.",
        "The parties are assumed to follow the protocol, though they may be curious. Hanse's protocols have had no "
        "outside audit.",
    ]
