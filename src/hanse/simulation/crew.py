"""The simulated sites that one process holds."""

import hmac
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hanse.arrays import Named
from hanse.errors import HanseError
from hanse.federation.gradient.learner import GradientLearner
from hanse.federation.gradient.train import Train
from hanse.federation.gradient.updates import CHANGE
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Message, Notice, Question, SumRequest
from hanse.federation.post import InOneProcess
from hanse.federation.site import Site, Terms
from hanse.plan.plan import Plan
from hanse.secure.encoding import Answer, NotFiniteError
from hanse.secure.interface import Collector, Sealed, Subtotal

if TYPE_CHECKING:
    from hanse.learning.gradient.batched import TrainedTogether
    from hanse.learning.gradient.batching import Batching, Chunk

MOST_BYTES_HELD = 1 << 28  # Of answers that are kept in case their sum is tried again.
MOST_SITES_ADDED_SINGLY = 50

Carried = dict[str, dict[int, Named]]


@dataclass(frozen=True)
class Task:
    """One attempt at a sum. It brings all the state that its sites need, so any process can take it on."""

    step: int  # The same in each attempt at one question.
    question: Question
    request: SumRequest
    carried: Carried
    jobs: dict[str, Message]  # The asynchronous ones whose outcome the sum is of.


@dataclass(frozen=True)
class Errand:
    """A notice for some sites that trains them, or concerns their training. It too brings all that they need."""

    notice: Notice[Any]
    sites: Sequence[str]
    carried: Carried
    jobs: dict[str, Message]


@dataclass
class Part:
    """What some sites make of a task."""

    subtotal: Subtotal
    errors: dict[str, HanseError] = field(default_factory=dict)
    carried: Carried = field(default_factory=dict)


class Crew:
    def __init__(
        self, plan: Plan, holdings: Sequence[Holdings], roster: list[str], secret: bytes, batched: bool | None
    ) -> None:
        """Keys derive from the run's random `secret`, so that a crew that is built again has the same."""
        self.plan, self._wants_batches = plan, batched
        self.sites = {
            own.name: Site(
                own,
                plan.scheme,
                roster,
                InOneProcess(own.name, secret),
                hmac.digest(secret, own.name.encode(), "sha256"),
            )
            for own in holdings
        }
        self._batching: Batching | None = None
        self._step, self._holding = -1, set[str]()
        self._sums: dict[str, Answer] = {}  # Of whole chunks, by their sites' names.

    def offers(self) -> dict[str, bytes]:
        return {name: site.offer for name, site in self.sites.items()}

    def tell(self, notice: Notice[Any]) -> dict[str, Any]:
        return {name: _outcome(site.reply, notice) for name, site in self.sites.items()}

    def run(self, errand: Errand) -> dict[str, Any]:
        def reply(name: str) -> Any:
            self.sites[name].holdings.carried = errand.carried.get(name, {})
            if name in errand.jobs:
                self.sites[name].reply(errand.jobs[name])
            return self.sites[name].reply(errand.notice)

        return {name: _outcome(reply, name) for name in errand.sites if name in self.sites}

    def each(self, function: Callable[[Holdings], Any]) -> dict[str, Any]:
        return {name: function(site.holdings) for name, site in self.sites.items()}

    def chunks(self, task: Task) -> "list[Chunk]":
        """Of a training round."""
        from hanse.learning.gradient.batching import Batching

        assert isinstance(task.question, Train)
        members = [self.sites[name].holdings for name in task.request.offers if name in self.sites]
        if self._batching is None and members:
            largest = max(members, key=lambda site: len(site.prepared.rows.train))
            example = task.question.fresh_job(largest)
            self._batching = Batching(
                largest.learner(GradientLearner).trainer, example, len(self.sites), self._wants_batches
            )
        rows = {site.name: len(site.prepared.training_rows(task.question.has_validation_rows)) for site in members}
        return self._batching.chunks(rows, task.question.steps) if self._batching else []

    def add_up(self, task: Task, chunks: "Sequence[Chunk] | None" = None) -> Part:
        question, fields = task.question, task.question.fields()
        if task.step != self._step:
            self._forget(self._holding)
            self._step, self._sums = task.step, {}
        terms = Terms(task.request, fields)
        collector = Collector(self.plan.scheme, terms.layout, terms.members.names)
        part = Part(collector.subtotal)
        if not (isinstance(question, Train) and question.steps_by_site()):
            names = [name for name in task.request.offers if name in self.sites]
            self._restore(task, names if question.carries_update else [])
            self._add_singly(task, names, terms, collector, part)
            return part
        for chunk in self.chunks(task) if chunks is None else chunks:
            self._restore(task, chunk.sites)
            if not (chunk.is_batched and self._add_together(task, question, chunk, terms, collector, part)):
                self._add_singly(task, chunk.sites, terms, collector, part)
        return part

    def _restore(self, task: Task, names: Iterable[str]) -> None:
        for name in names:
            self.sites[name].holdings.carried = task.carried.get(name, {})

    def _add_together(
        self, task: Task, question: Train, chunk: "Chunk", terms: Terms, collector: Collector, part: Part
    ) -> bool:
        """False if the sites are yet to be added, with any answers that they now hold."""
        names = chunk.sites
        if self._holding.issuperset(names):
            return False
        # With no masks to put on, many sites' changes can be added before they are rounded, which is far less work.
        in_one = (
            not self.plan.scheme.hides_single_sites
            and question.is_plain
            and len(terms.members.names) > MOST_SITES_ADDED_SINGLY
        )
        answer = self._sums.get(" ".join(names))
        if answer is None:
            if (trained := self._train(question, chunk)) is None:
                return False
            if in_one:
                changes = trained.weighted_change([question.shares[name] for name in names])
                answer = _outcome(Answer, terms.fields, {CHANGE + n: own for n, own in changes.items()}, len(names))
            if not isinstance(answer, Answer):
                return self._hold_each(question, names, trained, terms, part)
            self._sums[" ".join(names)] = answer
        collector.add_for(names, Sealed(self.plan.scheme, terms.layout, answer, lambda _, group, element: element))
        return True

    def _train(self, question: Train, chunk: "Chunk") -> "TrainedTogether | None":
        assert self._batching is not None
        try:
            jobs = [question.job(self.sites[name].holdings) for name in chunk.sites]
            return self._batching.trainer.train(jobs, self._batching.first_layer if chunk.by_first_layer else None)
        except Exception:  # One at a time, the fault comes again at the site that has it.
            return None

    def _hold_each(
        self, question: Train, names: list[str], trained: "TrainedTogether", terms: Terms, part: Part
    ) -> bool:
        for place, name in enumerate(names):
            site = self.sites[name]
            try:
                site.hold(question, Answer(terms.fields, question.contribution(site.holdings, trained.of_site(place))))
                self._holding.add(name)
            except NotFiniteError as error:
                part.errors[name] = NotFiniteError(error.cause, site=name)
        return False

    def _add_singly(self, task: Task, names: Sequence[str], terms: Terms, collector: Collector, part: Part) -> None:
        values = sum(math.prod(field.shape) for field in terms.fields.values())
        is_heavy = 4 * values * len(terms.members.names) > MOST_BYTES_HELD
        for name in (name for name in names if name not in part.errors):
            site = self.sites[name]
            try:
                if name not in self._holding:
                    if name in task.jobs:
                        site.reply(task.jobs[name])
                    site.prepare(task.question, terms.fields)
                    self._holding.add(name)
                site.pin = None  # A simulated sum that lacks a site is never opened, so it may be tried with fewer.
                collector.add_for([name], site.contribute(task.request, terms))
            except HanseError as error:
                part.errors[name] = error
            if site.holdings.carried and task.question.carries_update:
                part.carried[name] = site.holdings.carried
            if is_heavy:
                self._forget([name])

    def _forget(self, names: Iterable[str]) -> None:
        for name in list(names):
            self.sites[name].forget()
            self._holding.discard(name)


def merged(collector: Collector, parts: Iterable[Part]) -> Part:
    whole = Part(collector.subtotal)
    for part in parts:
        collector.merge(part.subtotal)
        whole.errors |= part.errors
        whole.carried |= part.carried
    return whole


def _outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except HanseError as error:
        return error
