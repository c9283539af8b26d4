"""Carries a coordinator's requests to simulated sites.

The clock says when a site is ready, and the site works out its answer only when the sum is collected. That way many
can be trained together, and no answer waits in memory for the others. Only training takes virtual time.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Struct, field

from hanse.federation.class_scores import AboutOutputs
from hanse.federation.costs import Accounts, Books, Purpose
from hanse.federation.gradient.commit import TrainAlone
from hanse.federation.messages import Message, Notice, Question, Ready
from hanse.federation.requests import Await, Call, Collect, Program, RoundDone, Snapshot, Start, ToSites
from hanse.learning.gradient.job import Work
from hanse.network.wire import Frame
from hanse.simulation.clock import Clock, Time
from hanse.simulation.crew import Carried, Task, merged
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
                starting = self._clock.start(job.job, steps, size := Frame(job).size)
                self._accounts.exchanged(starting, size, 0, self._purpose)
            case Await() if self._clock is not None:
                return self._clock.wait_for_jobs(request)
        return None

    def _collect(self, collect: Collect) -> dict[str, Any]:
        request, carried, size = collect.request, self.state.carried, sum(collect.collector.sizes)
        members, is_training = list(request.offers), self._purpose.is_training
        in_time = self._exchange(members, collect.enough, request, {}, size)
        if len(in_time) < len(members):
            return dict.fromkeys(in_time)
        own = {name: carried[name] for name in members if is_training and name in carried}
        jobs = {name: self._jobs[name] for name in members if is_training and name in self._jobs}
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
