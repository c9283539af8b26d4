"""What the coordinator's programs ask of their driver."""

from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from hanse.arrays import Named
from hanse.federation.messages import Message, SumRequest
from hanse.models.metrics import Scores
from hanse.secure.interface import Collector

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    """Give the message to each site, and return by name its reply or its HanseError.

    With `enough`, sites may be missing: the deadline starts once so many have replied.
    """

    message: Message
    sites: Sequence[str]
    enough: int | None = None


@dataclass(frozen=True)
class Collect:
    """Give the request to its sites and add their blocks to the collector. Returns as a Call does."""

    request: SumRequest
    collector: Collector
    enough: int | None = None


@dataclass(frozen=True)
class Start:
    """Give the sites a job, each in place of its last, and go on at once. A site does the same job only once."""

    job: Message
    steps: dict[str, int]  # By site.


@dataclass(frozen=True)
class Await:
    """Wait until so many sites are done with their jobs, and return them as `Done`."""

    enough: int
    passed_over: Collection[str] = ()


class Done(NamedTuple):
    replies: dict[str, Any]  # The earliest first. A site that has gone missing since is not among them.
    absent: list[str]  # Out of reach for longer than the deadline. A site that is only slow is not.


@dataclass(frozen=True)
class RoundDone:
    number: int
    rounds: int | None  # Unknown in an exact fit.
    scores: Scores
    missing: dict[str, str] = field(default_factory=dict)  # Why, by site.
    shares: dict[str, float] = field(default_factory=dict)  # If they depend on how the sites do.

    def describe(self) -> str:
        figures = [f", {name} {m.value:.4g}" for name, m in self.scores.items() if m.value is not None]
        missing = "".join(f". Without site {site}: {why.rstrip('.')}" for site, why in self.missing.items())
        return f"Round {self.number}" + (f" of {self.rounds}" if self.rounds else "") + "".join(figures[:1]) + missing


class Step(Struct, frozen=True):
    """A sum or a notice that is done. A restarted program is given these again, and so retraces its path."""

    kind: str
    totals: Named = {}
    exponents: dict[str, int] = {}
    replies: dict[str, Any] = {}


class Snapshot(Struct, frozen=True):
    """The state of a loop of rounds, which is kept in place of its steps."""

    state: Any
    exponents: dict[str, dict[str, int]]


class Pin(Struct, frozen=True):
    """A round's sum is about to open over these sites, so it must never open over others."""

    round: int
    sites: list[str]


Record = Step | Snapshot | Pin  # To be stored for good before the program goes on.
ToSites = Call | Collect | Start | Await
Request = ToSites | RoundDone | Record
Program = Generator[Request, Any, T]
