"""Carries a coordinator's requests to simulated sites.

The clock says when a site is ready, and the site works out its answer only when the sum is collected. That way many
can be trained together, and no answer waits in memory for the others. Only training takes virtual time.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from hanse.federation.class_scores import AboutOutputs
from hanse.federation.costs import Accounts, Books, Purpose
from hanse.federation.gradient.commit import TrainAlone
from hanse.federation.gradient.showing import Shown
from hanse.federation.messages import Message, Notice, Question, Ready
from hanse.federation.requests import Await, Call, Collect, Program, RoundDone, Snapshot, Start, ToSites
from hanse.learning.gradient.job import Work
from hanse.network.wire import Frame
from hanse.simulation.clock import Clock, Time
from hanse.simulation.crew import Carried, Errand, Task, merged
from hanse.simulation.engine import Engine
from hanse.simulation.machines import machines
from hanse.study.settings import Settings

T = TypeVar("T")


class DriverState(Struct):
    books: Books
    time: Time = field(default_factory=Time)
    carried: Carried = {}  # Kept here, so that a worker holds nothing that could be lost.


class Driver:
    def __init__(self, engine: Engine, settings: Settings, state: DriverState | None = None) -> None:
        simulation, is_timed = settings.simulation, settings.simulation.batch_seconds is not None
        self._accounts = Accounts(engine.names, simulation, is_timed, state.books if state else None)
        self.state = state or DriverState(self._accounts.books)
        self._clock = None
        if is_timed or settings.federation.schedule != "sync":
            deadline = settings.federation.deadline if is_timed else 1e9
            self._clock = Clock(machines(simulation, engine.names), deadline, self._accounts, self.state.time)
        self._engine, self._offers, self._purpose = engine, engine.offers(), Purpose()
        self._step, self._question = 0, Question()
        self._jobs: dict[str, Message] = {}
        self._is_retracing = state is not None  # The statistics round comes again, and is already in the accounts.

    @property
    def accounts(self) -> Accounts:
        if self._clock is not None:
            self._clock.bill()
        return self._accounts

    def drive(self, program: Program[T], observe: Callable[[RoundDone | Snapshot], None]) -> T:
        outcome: object = None
        while True:
            try:
                request = program.send(outcome)
            except StopIteration as finished:
                result: T = finished.value
                return result
            outcome = None
            if isinstance(request, ToSites):
                self._purpose.follow(request)
                outcome = self._carry_out(request)
            elif isinstance(request, RoundDone | Snapshot):
                observe(request)

    def _carry_out(self, request: ToSites) -> object:
        match request:
            case Call(Notice() as notice, sites, enough) if self._purpose.is_training:
                return self._run(notice, sites, enough)
            case Call(Notice() as notice, sites):
                self._exchange(sites, None, notice, {}, 0)
                return self._engine.tell(notice)
            case Call(Question() as question, sites, enough):
                self._step, self._question = self._step + 1, question
                self._is_retracing &= not (self._purpose.is_training or isinstance(question, AboutOutputs))
                in_time = self._exchange(sites, enough, question, question.steps_by_site(), 0)
                return {name: Ready(self._offers[name], work) for name, work in in_time.items()}
            case Collect():
                return self._collect(request)
            case Start(TrainAlone() as job, steps) if self._clock is not None:
                self._jobs |= dict.fromkeys(steps, job)
                if job.most_epochs:  # How long such a job takes is known only by doing it.
                    works = self._engine.run(Errand(job, list(job.most_epochs), {}, {}))
                    steps = steps | {name: work.steps for name, work in works.items() if isinstance(work, Work)}
                starting = self._clock.start(job.job, steps, size := Frame(job).size)
                self._accounts.exchanged(starting, size, 0, self._purpose)
            case Await() if self._clock is not None:
                return self._clock.wait_for_jobs(request)
        return None

    def _run(self, notice: Notice[Any], sites: Sequence[str], enough: int | None) -> dict[str, Any]:
        in_time = self._exchange(sites, enough, notice, notice.steps_by_site(), notice.large_reply_bytes())
        replies = self._engine.run(Errand(notice, list(in_time), *self._state_of(in_time)))
        for name, work in in_time.items():
            if work is not None and isinstance(replies[name], Shown):  # As the virtual clock timed it.
                replies[name] = replace(replies[name], work=work)
        return replies

    def _state_of(self, sites: Collection[str]) -> tuple[Carried, dict[str, Message]]:
        carried, jobs = self.state.carried, self._jobs
        return {n: carried[n] for n in sites if n in carried}, {n: jobs[n] for n in sites if n in jobs}

    def _collect(self, collect: Collect) -> dict[str, Any]:
        request, carried, size = collect.request, self.state.carried, sum(collect.collector.sizes)
        members = list(request.offers)
        in_time = self._exchange(members, collect.enough, request, {}, size)
        if len(in_time) < len(members):
            return dict.fromkeys(in_time)
        own, jobs = self._state_of(members if self._question.carries_update else ())
        whole = merged(collect.collector, self._engine.add_up(Task(self._step, self._question, request, own, jobs)))
        carried |= whole.carried
        return {name: whole.errors.get(name) for name in members}

    def _exchange(
        self,
        sites: Sequence[str],
        enough: int | None,
        message: Message,
        steps: Mapping[str, int],
        reply_size: int,
    ) -> dict[str, Work | None]:
        size, in_time = Frame(message).size, dict.fromkeys(sites)
        if self._purpose.is_training and self._clock is not None:
            in_time = self._clock.exchange(sites, enough, size, steps, reply_size)
        elif steps:
            self._accounts.trained({name: steps[name] for name in sites})
        if not self._is_retracing or self._purpose.is_training:
            self._accounts.exchanged(list(in_time), size, reply_size, self._purpose)
        return in_time
