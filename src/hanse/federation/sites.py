"""The sites as the coordinator's programs see them: something to ask for sums and to tell things."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

from hanse.arrays import Named
from hanse.data.cohort import Part, RowCounts
from hanse.data.schema import FEWEST_SITES, FEWEST_SUBJECTS
from hanse.errors import ProtocolError, located
from hanse.federation.holdings import Holdings
from hanse.federation.messages import AskOffer, Call, Collect, Notice, Offers, Program, Question, SumRequest
from hanse.secure.encoding import Layout
from hanse.secure.interface import Collector, Scheme

MOST_SCALE_ATTEMPTS = 30

T = TypeVar("T")


class Sites(ABC):
    names: list[str]
    counts: dict[str, RowCounts]
    fewest_sites: int  # That must have rows in a sum.
    fewest_subjects = FEWEST_SUBJECTS

    @abstractmethod
    def sum(self, question: Question, members: Sequence[str] | None = None) -> Program[Named]: ...

    @abstractmethod
    def tell(self, notice: Notice[T]) -> Program[dict[str, T]]: ...

    def rows(self, part: Part) -> dict[str, int]:
        """Of the sites that have any."""
        return {name: getattr(counts, part) for name, counts in self.counts.items() if getattr(counts, part)}

    def subjects(self, part: Part) -> int:
        return sum(counts.subjects[part] for counts in self.counts.values())


class RemoteSites(Sites):
    """Reached through a driver, with every answer in a secure sum."""

    def __init__(self, names: Sequence[str], scheme: Scheme) -> None:
        self.names = list(names)
        self.counts = {}
        self.fewest_sites = min(FEWEST_SITES, len(names))
        self._scheme = scheme
        self._sums_begun = 0
        self._exponents: dict[str, dict[str, int]] = {}  # Scales that fitted, by kind of question.

    def connect(self) -> Program[None]:
        offers = yield Call(AskOffer(), self.names)
        yield Call(Offers(offers), self.names)

    def tell(self, notice: Notice[T]) -> Program[dict[str, T]]:
        replies: dict[str, T] = yield Call(notice, self.names)
        return replies

    def sum(self, question: Question, members: Sequence[str] | None = None) -> Program[Named]:
        members, fields, kind = list(members or self.names), question.fields(), type(question).__name__
        exponents = {name: field.first_exponent for name, field in fields.items() if field.is_scaled}
        exponents |= self._exponents.get(kind, {})
        for attempt in range(MOST_SCALE_ATTEMPTS):
            self._sums_begun += 1
            collector = Collector(self._scheme, Layout(fields, exponents, len(members)), members)
            yield Collect(SumRequest(self._sums_begun, members, question, exponents, attempt > 0), collector)
            totals, exponents = collector.open()
            if totals is not None:
                self._exponents[kind] = exponents
                return totals
        raise ProtocolError("No scale fitted a sum, so a site's masks or values must be faulty.")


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

    def sum(self, question: Question, members: Sequence[str] | None = None) -> Program[Named]:
        yield from ()
        answers = []
        for name in members or self.names:
            with located(site=name):
                answers.append(question.answer(self._holdings[name]))
        return {name: functools.reduce(operator.add, (a[name] for a in answers)) for name in answers[0]}


def run_locally(program: Program[T]) -> T:
    """For a program on LocalSites, which needs no driver."""
    while True:
        try:
            next(program)
        except StopIteration as finished:
            result: T = finished.value
            return result
