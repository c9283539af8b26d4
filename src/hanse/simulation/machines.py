"""How long things take at a simulated site. Times are whole nanoseconds, so that ties and totals are exact."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hanse.federation.costs import for_each_site
from hanse.names import label_key
from hanse.study.settings import Simulation

SECOND = 10**9
NOMINAL_BATCH_SECONDS = 1e-6  # Where the study gives none: all sites alike, and far inside any deadline.

Stretch = tuple[int, int]
Spell = tuple[int, int, float]  # Its start, its end, and how many times as long work takes. Infinite in an outage.


def ticks(seconds: float) -> int:
    return round(seconds * SECOND)


@dataclass(frozen=True)
class Machine:
    batch: int
    latency: int
    ticks_per_byte: float
    spells: Sequence[Spell]

    def transfer(self, size: int) -> int:
        return self.latency + round(size * self.ticks_per_byte)

    def back_at(self, time: int) -> int:
        """The first moment from then on at which it is in service."""
        return next(start for start, _, factor in self._pieces(time) if factor < math.inf) if self.spells else time

    def after_transfer(self, start: int, size: int) -> int:
        """A transfer that an outage cuts goes on afterwards."""
        return self._stretches(start, self.transfer(size), is_work=False)[-1][1]

    def work(self, start: int, steps: int) -> list[Stretch]:
        return self._stretches(start, steps * self.batch, is_work=True)

    def _stretches(self, time: int, length: int, is_work: bool) -> list[Stretch]:
        if not self.spells:
            return [(time, time + length)]
        stretches: list[Stretch] = []
        for start, end, factor in self._pieces(time):
            if factor < math.inf:
                slowness = factor if is_work else 1.0
                finish = start + round(length * slowness)
                if end is None or finish <= end:
                    return [*stretches, (start, finish)]
                stretches.append((start, end))
                length -= round((end - start) / slowness)
        raise AssertionError("Every spell ends.")

    def _pieces(self, time: int) -> Iterator[tuple[int, int | None, float]]:
        """From then on, cut wherever the speed changes. The last piece has no end."""
        edges = sorted({edge for start, end, _ in self.spells for edge in (start, end) if edge > time})
        for start, end in zip([time, *edges], [*edges, None], strict=True):
            yield start, end, math.prod(factor for begin, until, factor in self.spells if begin <= start < until)


def machines(simulation: Simulation, names: Sequence[str]) -> dict[str, Machine]:
    spells: dict[str, list[Spell]] = {}
    for spell in (*simulation.outages, *simulation.slowdowns):
        for key in set(map(label_key, spell.sites)):
            spells.setdefault(key, []).append(
                (ticks(spell.start), ticks(spell.end), getattr(spell, "factor", math.inf))
            )
    settings = (
        simulation.batch_seconds or NOMINAL_BATCH_SECONDS,
        simulation.latency_seconds,
        simulation.megabits_per_second or math.inf,
    )
    columns = (for_each_site(values, len(names)).tolist() for values in settings)
    return {
        name: Machine(ticks(batch), ticks(latency), 8000 / megabits, spells.get(label_key(name), ()))
        for name, batch, latency, megabits in zip(names, *columns, strict=True)
    }
