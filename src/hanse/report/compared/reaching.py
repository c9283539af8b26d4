"""What each setting spent until it first reached the target: the table of METIS's papers."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from hanse.report import units
from hanse.report.compared.record import Compared, Goal, Run, Setting
from hanse.report.formatting import counted, number, quoted, score
from hanse.report.glossary import LOWER_IS_BETTER, TITLES

Figures = dict[str, float]  # By column. Those that are unknown are left out.


class Column(NamedTuple):
    title: str
    shown: Callable[[float], str]


def _count(mean: float) -> str:
    return f"{mean:,.0f}" if mean >= 100 or mean == round(mean) else f"{mean:.1f}"


def _factor(ratio: float) -> str:
    return f"{number(ratio)}\N{MULTIPLICATION SIGN}"


COLUMNS = {
    "rounds": Column("Rounds", _count),
    "iterations": Column("Iterations", _count),
    "parallel_seconds": Column("Parallel time", units.duration),
    "busy_seconds": Column("Cumulative time", units.duration),
    "idle_seconds": Column("Idle time", units.duration),
    "updates": Column("Updates sent", _count),
    "bytes": Column("Traffic", units.size),
    "busy_joules": Column("Busy energy", units.energy),
    "idle_joules": Column("Idle energy", units.energy),
    "speed_up": Column("Speed-up", _factor),
    "efficiency": Column("Efficiency factor", _factor),
    "efficiency_with_idle": Column("With idle", _factor),
}
_FACTORS = {  # What each divides: the first setting's by this one's.
    "speed_up": ["parallel_seconds"],
    "efficiency": ["busy_joules"],
    "efficiency_with_idle": ["busy_joules", "idle_joules"],
}


class Row(Struct, frozen=True):
    label: str
    seeds: int
    reached: int
    figures: Figures  # Empty unless every seed reached it, since a mean of the lucky ones flatters a setting.

    @property
    def shortfall(self) -> str:
        return f"did not reach it with {self.seeds - self.reached:,} of {counted(self.seeds, 'seed')}"

    def cells(self, keys: list[str]) -> list[str]:
        return [COLUMNS[key].shown(self.figures[key]) if key in self.figures else "\N{EN DASH}" for key in keys]


def rows(compared: Compared) -> list[Row]:
    if compared.goal is None:
        return []
    table = [_row(setting, compared.goal) for setting in compared.settings]
    return [Row(row.label, row.seeds, row.reached, row.figures | _factors(table[0], row)) for row in table]


def known_columns(table: list[Row]) -> list[str]:
    return [key for key in COLUMNS if any(key in row.figures for row in table)]


def heading(goal: Goal) -> str:
    bound = "at most" if goal.metric in LOWER_IS_BETTER else "at least"
    return f"{TITLES[goal.metric]} of {bound} {score(goal.value, goal.metric)}"


def remarks(goal: Goal, table: list[Row]) -> list[str]:
    """What a reader needs besides the table."""
    known, first, lines = known_columns(table), table[0], []
    if not goal.is_given:
        lines.append("With no --target given, this is the hardest that every finished run reached.")
    if "iterations" in known and "parallel_seconds" not in known:
        lines.append("For times, set simulation.batch_seconds, and for energy also simulation.watts.")
    elif "parallel_seconds" in known and "busy_joules" not in known:
        lines.append("For energy and the efficiency factor, set simulation.watts.")
    if "speed_up" in known:
        lines.append(f"Factors are against the first setting, {quoted(first.label)}. Above 1 is better.")
    elif "parallel_seconds" in known:
        lines.append(f"There are no factors, as the first setting, {quoted(first.label)}, has no time to compare with.")
    return lines


def _row(setting: Setting, goal: Goal) -> Row:
    runs = [figures for run in setting.finished if (figures := _spent(run, goal))]
    keys = [key for key in COLUMNS if len(runs) == len(setting.runs) and all(key in run for run in runs)]
    means = {key: statistics.fmean(run[key] for run in runs) for key in keys}
    return Row(setting.label, len(setting.runs), len(runs), means)


def _spent(run: Run, goal: Goal) -> Figures:
    first = next((done for done, values in run.rounds.items() if goal.is_met_by(values)), None)
    if first is None:
        return {}
    if (cost := run.costs.get(first)) is None or run.algorithm == "newton":  # It trains no batches.
        return {"rounds": first}
    known = {key: value for key in COLUMNS if (value := getattr(cost, key, None)) is not None}
    return {"rounds": first, "bytes": cost.bytes_up + cost.bytes_down, **known}


def _factors(first: Row, row: Row) -> Figures:
    factors: Figures = {}
    for name, keys in _FACTORS.items():
        if all(key in first.figures and key in row.figures for key in keys):
            theirs, ours = (sum(one.figures[key] for key in keys) for one in (first, row))
            factors |= {name: theirs / ours} if ours else {}
    return factors
