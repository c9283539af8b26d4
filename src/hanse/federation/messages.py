"""What passes between the coordinator and a site, and what the coordinator asks of its driver."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import Struct

from hanse.arrays import Named
from hanse.federation.holdings import Holdings
from hanse.models.metrics import Scores
from hanse.secure.encoding import Fields
from hanse.secure.interface import Collector

T = TypeVar("T")


class Question(Struct, frozen=True, tag=True):
    """Sites answer it only into a sum."""

    def fields(self) -> Fields:
        raise NotImplementedError

    def answer(self, site: Holdings) -> Named:
        raise NotImplementedError


class Notice(Struct, Generic[T], frozen=True, tag=True):
    """Tells sites something. The coordinator reads any reply, so `plan.disclosure` must list it."""

    def apply(self, site: Holdings) -> T:
        raise NotImplementedError


class AskOffer(Struct, frozen=True, tag=True):
    """For the site's part in setting up the secure sum."""


class Offers(Struct, frozen=True, tag=True):
    by_site: dict[str, bytes]


class SumRequest(Struct, frozen=True, tag=True):
    number: int
    sites: list[str]
    question: Question
    exponents: dict[str, int]
    is_retry: bool  # The same answer again, on other scales.


Message = Notice[Any] | AskOffer | Offers


@dataclass(frozen=True)
class Call:
    """Give the message to each site, and return their replies by name."""

    message: Message
    sites: Sequence[str]


@dataclass(frozen=True)
class Collect:
    """Give the request to its sites, and add their blocks to the collector."""

    request: SumRequest
    collector: Collector


@dataclass(frozen=True)
class RoundDone:
    number: int
    rounds: int | None  # Unknown in an exact fit.
    scores: Scores

    def describe(self) -> str:
        figures = [f", {name} {m.value:.4g}" for name, m in self.scores.items() if m.value is not None]
        return f"Round {self.number}" + (f" of {self.rounds}" if self.rounds else "") + "".join(figures[:1])


# A program yields requests to a driver, which sends back the outcome or throws in a site's error.
Program = Generator[Call | Collect | RoundDone, Any, T]
