"""Where a simulation's sites live: on this machine here, or on a cluster in `cluster`."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from hanse.federation.gradient.train import Train
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice
from hanse.plan.plan import Plan
from hanse.simulation.crew import Crew, Errand, Part, Task
from hanse.simulation.sources import site_samples
from hanse.simulation.workers import Workers, can_fork, cores

# Workers pay only for rounds that take longer than passing them a model, and runs that take longer than a fork.
SHORTEST_ROUND_SECONDS, SHORTEST_RUN_SECONDS = 0.015, 0.25

T = TypeVar("T")


class Engine(Protocol):
    names: list[str]

    def offers(self) -> dict[str, bytes]: ...
    def tell(self, notice: Notice[Any]) -> dict[str, Any]: ...
    def run(self, errand: Errand) -> dict[str, Any]: ...
    def add_up(self, task: Task) -> Sequence[Part]: ...
    def each(self, function: Callable[[Holdings], T]) -> dict[str, T]: ...

    def with_all(self, function: Callable[[Plan, list[Holdings]], T]) -> T:
        """For what needs every site's rows in one place."""

    def close(self) -> None: ...


def load_holdings(plan: Plan, announce: Callable[[str], None]) -> list[Holdings]:
    return [plan.holdings(name, sample, test) for name, sample, test in site_samples(plan.study, announce)]


class ThisMachine:
    def __init__(self, plan: Plan, workers: int | None, batched: bool | None, announce: Callable[[str], None]) -> None:
        holdings = load_holdings(plan, announce)
        self.names = [site.name for site in holdings]
        self._crew = Crew(plan, holdings, sorted(self.names), os.urandom(32), batched)
        self._wanted_workers = workers
        self._workers: Workers | None = None
        self.offers, self.tell, self.each = self._crew.offers, self._crew.tell, self._crew.each
        self.run = self._crew.run

    def add_up(self, task: Task) -> Sequence[Part]:
        if not (isinstance(task.question, Train) and task.question.steps_by_site()):
            return [self._crew.add_up(task)]
        import torch

        chunks, threads = self._crew.chunks(task), torch.get_num_threads()
        # A result's last bits depend on the threads that computed it, so they never depend on the workers.
        if 2 * len(chunks) <= cores() or not can_fork():
            return [self._crew.add_up(task, chunks)]
        torch.set_num_threads(1)
        try:
            return self._on_single_threads(task, task.question, chunks)
        finally:
            torch.set_num_threads(threads)

    def with_all(self, function: Callable[[Plan, list[Holdings]], T]) -> T:
        self.close()
        return function(self._crew.plan, [site.holdings for site in self._crew.sites.values()])

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()
        self._workers = None

    def _on_single_threads(self, task: Task, question: Train, chunks: list[Any]) -> list[Part]:
        parts, count = [], min(self._wanted_workers or cores(), len(chunks))
        if self._workers is None:
            began = time.perf_counter()
            parts.append(self._crew.add_up(task, chunks[:1]))
            seconds, chunks = (time.perf_counter() - began) * len(chunks), chunks[1:]
            rounds_left = self._crew.plan.settings.training.rounds - question.round + 1
            is_worth_it = seconds > SHORTEST_ROUND_SECONDS and seconds * rounds_left > SHORTEST_RUN_SECONDS
            if count == 1 or not (is_worth_it or self._wanted_workers):
                return [*parts, self._crew.add_up(task, chunks)]
            self._workers = Workers(self._crew, count)
        return [*parts, *self._workers.add_up(task, chunks, question.steps)]
