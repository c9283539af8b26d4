"""What training costs. Drivers keep the accounts, since only they know the time."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from hanse.arrays import Array, Floats, Named
from hanse.federation.messages import Notice, Question
from hanse.federation.requests import Await, Call, Collect, Start, ToSites
from hanse.study.settings import Simulation

MOST_SITES_ON_TIMELINE, MOST_SPANS = 24, 200
_COUNTS = ("iterations", "updates", "messages", "bytes_up", "bytes_down", "other_bytes")

Span = tuple[float, float]  # Seconds since training began.


class Cost(Struct, frozen=True, kw_only=True):
    """Of one site, or of all. Times are None in a simulation with no clock, and energy where no power is stated."""

    iterations: int  # Batches.
    updates: int  # Models sent to the coordinator.
    messages: int  # Of training, both ways.
    bytes_up: int
    bytes_down: int
    other_bytes: int  # For statistics, exact fits and scoring, both ways.
    parallel_seconds: float | None = None  # Since training began.
    busy_seconds: float | None = None  # Over all sites, this is METIS's cumulative time.
    idle_seconds: float | None = None  # Waiting, sending, or out of service.
    busy_joules: float | None = None
    idle_joules: float | None = None

    @property
    def joules(self) -> float | None:
        return None if self.busy_joules is None else self.busy_joules + (self.idle_joules or 0.0)


class Costs(Struct, frozen=True):
    total: Cost
    sites: dict[str, Cost]
    timeline: dict[str, list[Span]]  # When the first sites were at work: a span for each job, up to `timeline_end`.
    timeline_end: float


class Books(Struct):
    """The accounts as plain data, with a value for each site in each array."""

    tallies: Named = {}
    spans: dict[str, list[Span]] = {}
    seconds: float = 0.0
    timeline_end: float | None = None  # When a site ran out of spans.


def for_each_site(values: float | list[float], count: int) -> Floats:
    return np.resize(np.array(values, np.float64), count)


class Purpose:
    """Of a program's latest request. Those for a sum have the purpose of its question."""

    def __init__(self) -> None:
        self.is_training = False
        self.is_update = False  # It collects models for the first time. Sending one again costs only bytes.
        self._is_owed = False

    def follow(self, request: ToSites) -> None:
        is_sending = isinstance(request, Collect) and not request.request.flags_only
        if isinstance(request, Start | Await):
            self.is_training = True
        elif isinstance(request, Call) and isinstance(message := request.message, Question | Notice):
            self.is_training, self._is_owed = message.training_round() is not None, message.carries_update
            is_sending = isinstance(message, Notice)
        self.is_update = is_sending and self._is_owed
        self._is_owed &= not is_sending


class Accounts:
    def __init__(self, names: Sequence[str], power: Simulation, is_timed: bool, books: Books | None = None) -> None:
        self._places, self._is_timed = {name: place for place, name in enumerate(names)}, is_timed
        self._watts = [
            None if own is None else for_each_site(own, len(names)) for own in (power.watts, power.idle_watts)
        ]
        self.books = books or Books(
            {key: np.zeros(len(names), np.int64) for key in _COUNTS}
            | {key: np.zeros(len(names)) for key in ("busy_seconds", "busy_until")},
            {name: [] for name in names[:MOST_SITES_ON_TIMELINE] if is_timed},
        )

    def exchanged(self, sites: Sequence[str], down: int, up: int, purpose: Purpose) -> None:
        """A command to each site and its reply, of so many bytes."""
        if purpose.is_training:
            self._add(sites, messages=2, bytes_down=down, bytes_up=up, updates=int(purpose.is_update and up > 0))
        else:
            self._add(sites, other_bytes=down + up)

    def trained(self, steps: dict[str, int]) -> None:
        self._add(list(steps), iterations=list(steps.values()))

    def worked(self, site: str, start: float, end: float) -> None:
        """A job under way may be entered again as it goes on. Time that is already entered does not count twice."""
        place, books = self._places[site], self.books
        unbilled = max(start, float(books.tallies["busy_until"][place]))
        if end <= unbilled:
            return
        books.tallies["busy_seconds"][place] += end - unbilled
        books.tallies["busy_until"][place] = end
        if (spans := books.spans.get(site)) is None:
            return
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], end
        elif len(spans) < MOST_SPANS:
            spans.append((start, end))
        else:
            books.timeline_end = min(books.timeline_end or start, start)

    def total(self) -> Cost:
        return self._cost(slice(None))

    def costs(self) -> Costs:
        end = self.books.timeline_end or self.books.seconds
        return Costs(
            self.total(),
            {name: self._cost(slice(place, place + 1)) for name, place in self._places.items()},
            {name: [(a, min(b, end)) for a, b in spans if a < end] for name, spans in self.books.spans.items()},
            end if self._is_timed else 0.0,
        )

    def _add(self, sites: Sequence[str], **amounts: int | list[int]) -> None:
        places = np.array([self._places[site] for site in sites], np.int64)
        for key, amount in amounts.items():
            self.books.tallies[key][places] += np.array(amount, np.int64)

    def _cost(self, sites: slice) -> Cost:
        counts = {key: int(self.books.tallies[key][sites].sum()) for key in _COUNTS}
        if not (self._is_timed and self.books.seconds):
            return Cost(**counts)
        busy = self.books.tallies["busy_seconds"][sites]
        idle = np.maximum(self.books.seconds - busy, 0)

        def joules(watts: Array | None, seconds: Array) -> float | None:
            return None if watts is None else float(watts[sites] @ seconds)

        return Cost(
            **counts,
            parallel_seconds=self.books.seconds,
            busy_seconds=float(busy.sum()),
            idle_seconds=float(idle.sum()),
            busy_joules=joules(self._watts[0], busy),
            idle_joules=joules(self._watts[1], idle),
        )
