"""Times, energy and bytes, each in the unit that suits its size."""

from collections.abc import Callable
from typing import NamedTuple

from hanse.federation.costs import Cost
from hanse.report.formatting import number


class Unit(NamedTuple):
    name: str
    size: float
    start: float  # The least amount that is given in it.


Units = tuple[Unit, ...]

TIME = Unit("ms", 1e-3, 0), Unit("s", 1, 1), Unit("min", 60, 120), Unit("h", 3600, 7200)
ENERGY = Unit("J", 1, 0), Unit("kJ", 1e3, 1e3), Unit("kWh", 3.6e6, 3.6e6)
BYTES = tuple(Unit(name, 1e3**power, 1e3**power) for power, name in enumerate(["B", "kB", "MB", "GB", "TB"]))


def unit_for(value: float, units: Units) -> Unit:
    return next((unit for unit in reversed(units) if value >= unit.start), units[0])


def amount(value: float, units: Units) -> str:
    unit = unit_for(value or 1, units)
    figure = f"{value:.0f}" if unit.name == "B" else number(value / unit.size)
    return f"{figure} {unit.name}"


def duration(seconds: float) -> str:
    return amount(seconds, TIME)


def energy(joules: float) -> str:
    return amount(joules, ENERGY)


def size(count: float) -> str:
    return amount(count, BYTES)


class Measure(NamedTuple):
    """Something that quality is drawn against."""

    name: str
    units: Units
    of: Callable[[Cost], float | None]


MEASURES = (
    Measure("time", TIME, lambda cost: cost.parallel_seconds),
    Measure("energy", ENERGY, lambda cost: cost.joules),
    Measure("traffic", BYTES, lambda cost: cost.bytes_up + cost.bytes_down),
)
