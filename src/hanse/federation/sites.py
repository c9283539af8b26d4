"""The sites as the coordinator's programs see them: something to ask for sums and to tell things."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from hanse.arrays import Named
from hanse.data.cohort import Part, RowCounts
from hanse.data.schema import FEWEST_SUBJECTS
from hanse.errors import HanseError, located
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice, Question
from hanse.federation.requests import Program
from hanse.learning.gradient.job import Work
from hanse.secure.encoding import Answer

T = TypeVar("T")


class Gathered(NamedTuple):
    totals: Named
    sites: list[str]
    missing: dict[str, str]  # Why, by site.
    work: dict[str, Work]


class MissingSiteError(HanseError):
    """A sum that needs every site, and may be done without, found one missing or at fault."""


class GivenUp(NamedTuple):
    """A sum that was never opened, since a site was silent or at fault."""

    faults: dict[str, HanseError]


class Sites(ABC):
    names: list[str]
    counts: dict[str, RowCounts]
    fewest_sites: int  # That must have rows in a sum.
    fewest_subjects = FEWEST_SUBJECTS

    @abstractmethod
    def sum(self, question: Question) -> Program[Named]:
        """Over all sites. It waits for them, except once rounds have begun: then it raises MissingSiteError."""

    @abstractmethod
    def gather(self, question: Question, sites: Mapping[str, float], quorum: int) -> Program[Gathered]:
        """A training round's sum, over those of the sites that are there and sound. Each comes with its weight."""

    @abstractmethod
    def tell(self, notice: Notice[T]) -> Program[dict[str, T]]: ...

    def ask(
        self, notice: Notice[T], sites: Sequence[str], quorum: int, fault_in: Callable[[T], HanseError | None]
    ) -> Program[tuple[dict[str, T], dict[str, HanseError]]]:
        """The sound replies of at least a quorum, and the faults. Any other site was silent."""
        raise NotImplementedError

    def sum_or_give_up(self, question: Question, sites: Sequence[str]) -> Program[Named | GivenUp]:
        """A training sum over just these sites."""
        return (yield from self.gather(question, dict.fromkeys(sites, 1.0), len(sites))).totals

    def pinned(self, training_round: int) -> list[str] | None:
        """The sites over which this round's sum may have opened before a restart."""
        return None

    def begin_rounds(self, state: T) -> T:
        """The state to start from: this one, or the last that was committed."""
        return state

    def commit(self, state: object) -> Program[None]:
        yield from ()

    def rows(self, part: Part) -> dict[str, int]:
        """Of the sites that have any."""
        return {name: getattr(counts, part) for name, counts in self.counts.items() if getattr(counts, part)}

    def subjects(self, part: Part) -> int:
        return sum(counts.subjects[part] for counts in self.counts.values())


class LocalSites(Sites):
    """Rows that one party holds itself, so that nothing is disclosed and no floor applies."""

    fewest_sites = fewest_subjects = 1

    def __init__(self, *holdings: Holdings) -> None:
        self._holdings = {site.name: site for site in holdings}
        self.names = list(self._holdings)
        self.counts = {site.name: site.counts for site in holdings}

    def tell(self, notice: Notice[T]) -> Program[dict[str, T]]:
        yield from ()
        return {name: notice.apply(site) for name, site in self._holdings.items()}

    def sum(self, question: Question) -> Program[Named]:
        yield from ()
        return functools.reduce(_added, (self._answer(name, question) for name in self.names))

    def gather(self, question: Question, sites: Mapping[str, float], quorum: int) -> Program[Gathered]:
        yield from ()
        answers = [self._answer(name, question) for name in sites]
        for answer in answers:
            Answer(question.fields(), answer)  # Refuses what is not finite.
        return Gathered(functools.reduce(_added, answers), list(sites), {}, {})

    def _answer(self, name: str, question: Question) -> Named:
        with located(site=name):
            return question.answer(self._holdings[name])


def run_locally(program: Program[T]) -> T:
    """For a program on LocalSites, which needs no driver."""
    while True:
        try:
            next(program)
        except StopIteration as finished:
            result: T = finished.value
            return result


def _added(one: Named, other: Named) -> Named:
    return {name: operator.add(one[name], other[name]) for name in one}
