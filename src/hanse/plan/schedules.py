"""Which schedules, weightings and clocks go together."""

from collections.abc import Sequence

from hanse.errors import InputError, did_you_mean, refuse_first
from hanse.names import label_key
from hanse.study.settings import Federation, Settings, Simulation

_NEED_A_CLOCK = ("megabits_per_second", "latency_seconds", "outages", "slowdowns")


def check_federation(settings: Settings) -> None:
    federation, algorithm = settings.federation, settings.training.algorithm
    is_async, nearest = federation.schedule == "async", "Remove it, or set 'federation.schedule' to \"semi-sync\"."
    refuse_first(
        {
            f"The weighting '{federation.weighting}' is for updates that come at different times. Set "
            "'federation.schedule' to \"async\".": not is_async and federation.weighting in ("recency", "staleness"),
            "'federation.buffer' is for asynchronous training. Remove it, or set 'federation.schedule' to "
            '"async".': not is_async and federation.buffer is not None,
            f"The algorithm '{algorithm}' needs rounds in which the sites start from one model. Use \"fedavg\" or "
            '"fedprox", or set \'federation.schedule\' to "semi-sync".': (
                is_async and algorithm not in ("auto", "newton", "fedavg", "fedprox")
            ),
            **{
                f"'{table}.{key}' needs rounds in which the sites start from one model. {nearest}": (
                    is_async and bool(getattr(getattr(settings, table), key))
                )
                for table, key in (
                    ("federation", "sites_per_round"),
                    ("federation", "fairness"),
                    ("federation", "step_correction"),
                    ("federation", "norm_bound"),
                    ("training", "server_learning_rate"),
                )
            },
            "SCAFFOLD corrects towards the pooled rows' optimum, which 'federation.fairness' is meant to leave. Set "
            "'training.algorithm' to \"fedavg\".": algorithm == "scaffold" and federation.fairness > 0,
        }
    )


def check_clock(simulation: Simulation) -> None:
    plain = Simulation()
    refuse_first(
        {
            **{
                f"'simulation.{key}' needs a clock. Set 'simulation.batch_seconds'.": (
                    simulation.batch_seconds is None and getattr(simulation, key) != getattr(plain, key)
                )
                for key in _NEED_A_CLOCK
            },
            "'simulation.idle_watts' needs 'simulation.watts'.": (
                simulation.idle_watts is not None and simulation.watts is None
            ),
            "Each of 'simulation.outages' and 'simulation.slowdowns' must end after it starts.": any(
                spell.end <= spell.start for spell in (*simulation.outages, *simulation.slowdowns)
            ),
        }
    )


def check_site_names(simulation: Simulation, names: Sequence[str]) -> None:
    known = set(map(label_key, names))
    for key, spells in ((key, getattr(simulation, key)) for key in ("outages", "slowdowns", "corruption")):
        for name in (name for spell in spells for name in spell.sites if label_key(name) not in known):
            raise InputError(f"'simulation.{key}' names '{name}', which is no site.{did_you_mean(name, names)}")


def idle_in_federation(settings: Settings, algorithm: str) -> dict[str, bool]:
    federation, training, is_exact = settings.federation, settings.training, algorithm == "newton"
    is_semi_sync = federation.schedule == "semi-sync"
    return {
        "federation.lambda": not is_semi_sync and federation.lambda_ != Federation().lambda_,
        "federation.step_correction": is_exact and federation.step_correction,
        "federation.update_bits": is_exact and federation.update_bits is not None,
        "simulation.batch_seconds": is_exact and settings.simulation.batch_seconds is not None,
        "training.local_epochs": (is_exact or is_semi_sync) and training.local_epochs is not None,
        "training.local_steps": (is_exact or is_semi_sync) and training.local_steps is not None,
    }
