"""Settling on a comparison's target: from what the user gave, or else from the runs."""

import decimal
import math
from collections.abc import Collection, Sequence

from msgspec import Struct

from hanse.errors import InputError, listed
from hanse.report.compared.record import Goal, Run
from hanse.report.glossary import LOWER_IS_BETTER

# The others take more sums, so they are scored only at the end. The first is a task's default.
BY_ROUND = {
    "classification": ("accuracy", "loss"),
    "regression": ("mae", "rmse", "r2", "loss"),
    "count": ("mae", "rmse", "r2", "loss"),
    "survival": ("c_index_within_sites", "loss"),
}
_OF_ANY_TASK = ("accuracy", "mae", "rmse", "r2", "c_index_within_sites", "loss")
_BOUNDS = {"accuracy": (0, 1), "c_index_within_sites": (0, 1), "r2": (-math.inf, 1)}


class Wish(Struct, frozen=True):
    """A target as it was given. Which metric a bare number means is known only with the task."""

    metric: str | None
    value: float

    @classmethod
    def parse(cls, given: float | str) -> "Wish":
        name, _, text = str(given).rpartition("=")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"The target cannot be '{given}'. Give a number, such as 0.75, or a metric too: mae=5.")
        return cls(name.strip() or None, value)

    def check(self, task: str | None) -> None:
        """As far as is possible before any run."""
        if task is not None or self.metric is not None:
            self.goal(BY_ROUND[task] if task else _OF_ANY_TASK)

    def goal(self, scored: Sequence[str]) -> Goal:
        if not scored:
            raise InputError("A target needs scores by round, and no round could be scored on test rows.")
        name = self.metric or scored[0]
        if name not in scored:
            raise InputError(f"The target's metric must be one that is scored each round: {listed(scored)}.")
        least, most = _BOUNDS.get(name, (0, math.inf))
        if not least <= self.value <= most:
            bound = f"at most {most:g}" if self.value > most else f"at least {least:g}"
            raise InputError(f"The target cannot be {self.value:g}, since '{name}' is {bound}.")
        return Goal(name, self.value, is_given=True)


def scored_by_round(run: Run) -> list[str]:
    return [name for name in _OF_ANY_TASK if _has(run, name)]


def reached_by_all(runs: Collection[Run]) -> Goal | None:
    """The hardest that every run reached, eased to three digits. Exact fits alone have no costs to compare."""
    name = next((name for name in _OF_ANY_TASK if all(_has(run, name) for run in runs)), None)
    if name is None or all(run.algorithm == "newton" for run in runs) or len({run.target for run in runs}) > 1:
        return None
    sign = -1 if name in LOWER_IS_BETTER else 1
    hardest = min(max(sign * values[name] for values in run.rounds.values() if name in values) for run in runs)
    eased = decimal.Context(3, decimal.ROUND_FLOOR).create_decimal(str(hardest))
    return Goal(name, sign * float(eased), is_given=False)


def _has(run: Run, name: str) -> bool:
    return any(name in values for values in run.rounds.values())
