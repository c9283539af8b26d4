"""Which weightings, rules against liars and simulated corruptions go together."""

from hanse.errors import InputError, refuse_first
from hanse.federation.gradient.commit import has_commit_rule
from hanse.federation.sizes import needs_single_updates
from hanse.learning.gradient.robust import most_liars
from hanse.study.settings import Federation, Settings, Simulation


def check_weighting(settings: Settings) -> None:
    federation, security = settings.federation, settings.security
    weighting, rule, is_single = federation.weighting, federation.rule, needs_single_updates(settings)
    by_merit = federation.weighs_on_validation_rows
    single = f"The rule '{rule}'" if rule != "mean" else "A norm bound on unmasked changes"
    refuse_first(
        {
            "Validation weighting scores each site's model at the other sites, so they see it. Accept that by setting "
            "'security.evaluation' to \"plain\", or set 'federation.weighting' to \"learned\", which shows no site's "
            "model.": weighting == "validation" and security.evaluation is None,
            "'security.evaluation' and 'federation.evaluators' are for validation weighting. Remove them, or set "
            "'federation.weighting' to \"validation\".": (
                weighting != "validation" and (security.evaluation or federation.evaluators) is not None
            ),
            "'federation.evaluators' must be at least 'federation.quorum'.": (
                federation.evaluators is not None and federation.evaluators < (federation.quorum or 0)
            ),
            f"The weighting '{weighting}' needs validation rows. Remove 'data.validation_fraction'.": (
                by_merit and settings.data.validation_fraction == 0 and settings.data.split is None
            ),
            f"The weighting '{weighting}' takes weight from a site whose loss is high, and 'federation.fairness' gives "
            "it more. Keep one of them.": by_merit and federation.fairness > 0,
            f"'training.patience' would judge the model by validation rows that the weighting '{weighting}' takes "
            "to be wrong at some sites, and so keep a spoilt one. Remove it.": by_merit
            and settings.training.patience is not None,
            f"The rule '{rule}' compares single updates, which masks hide. Accept that the coordinator sees them by "
            "setting 'security.aggregation' to \"none\". Against errors rather than lies, 'federation.weighting' = "
            '"learned" works under masks.': rule != "mean" and not is_single,
            f"The rule '{rule}' counts every site alike. Remove 'federation.weighting'.": (
                rule != "mean" and weighting not in ("size", "uniform")
            ),
            f"The rule '{rule}' needs rounds in which the sites start from one model. Set 'federation.schedule' to "
            '"semi-sync".': rule != "mean" and federation.schedule == "async",
            **{
                f"{single} cannot check {what}, so a liar could steer the model through it. Remove it.": is_single
                and is_set
                for what, is_set in {
                    "SCAFFOLD's controls": settings.training.algorithm == "scaffold",
                    "the losses that 'federation.fairness' uses": federation.fairness > 0,
                    "the scale that 'federation.update_bits' uses": federation.update_bits is not None,
                    "the steps that 'federation.step_correction' uses": federation.step_correction,
                    "the counts that validation weighting uses": weighting == "validation",
                }.items()
            },
        }
    )


def check_liars(federation: Federation, site_count: int) -> None:
    if federation.rule == "mean":
        return
    count = min(federation.sites_per_round or site_count, site_count)
    if (federation.liars or 1) > (most := most_liars(federation.rule, count)):
        advice = "Lower 'federation.liars'." if most else "It needs more sites."
        raise InputError(
            f"Among {count} sites, the rule '{federation.rule}' holds against {most} liars at most. {advice}"
        )


def check_corruption(simulation: Simulation) -> None:
    takes = {
        "flip-labels": {"from", "to"},
        "swap-codes": {"column", "from", "to"},
        "wrong-unit": {"column", "factor"},
    }
    for how in simulation.corruption:
        keys = {"column": how.column, "from": how.from_, "to": how.to, "factor": how.factor}
        given, mode = {key for key, value in keys.items() if value is not None}, f"The corruption '{how.mode}'"
        refuse_first(
            {
                **{f"{mode} takes no '{key}'.": True for key in sorted(given - takes.get(how.mode, set()))},
                f"{mode} needs both 'from' and 'to', or neither.": len(given & {"from", "to"}) == 1,
                f"{mode} needs a 'column'.": how.mode == "swap-codes" and how.column is None,
                f"{mode} needs a 'factor' other than 0.": how.mode == "wrong-unit" and not how.factor,
            }
        )


def idle_in_weighting(settings: Settings) -> dict[str, bool]:
    federation, plain = settings.federation, Federation()
    return {
        "federation.score": federation.score != "auto" and federation.weighting != "validation",
        "federation.liars": federation.liars is not None and federation.rule in ("mean", "median"),
        **{
            f"federation.{key}": getattr(federation, key) != getattr(plain, key) and not has_commit_rule(settings)
            for key in ("commit_threshold", "commit_misses")
        },
    }
