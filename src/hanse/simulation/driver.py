"""Carries a coordinator's requests to simulated sites.

A simulated site is never late, so it says at once that it is ready, and works out its answer only when the sum is
collected. That way many can be trained together, and no answer waits in memory for the others.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from hanse.federation.messages import Notice, Question, Ready
from hanse.federation.requests import Call, Collect, Program, RoundDone, Snapshot
from hanse.simulation.crew import Controls, Task, merged
from hanse.simulation.engine import Engine

T = TypeVar("T")


class Driver:
    def __init__(self, engine: Engine) -> None:
        self.controls: Controls = {}  # Kept here, so that a worker holds nothing that could be lost.
        self._engine = engine
        self._ready = {name: Ready(offer) for name, offer in engine.offers().items()}
        self._step, self._question = 0, Question()

    def drive(self, program: Program[T], observe: Callable[[RoundDone | Snapshot], None]) -> T:
        outcome: object = None
        while True:
            try:
                request = program.send(outcome)
            except StopIteration as finished:
                result: T = finished.value
                return result
            outcome = None
            if isinstance(request, Call):
                outcome = self._call(request)
            elif isinstance(request, Collect):
                outcome = self._collect(request)
            elif isinstance(request, RoundDone | Snapshot):
                observe(request)

    def _call(self, call: Call) -> dict[str, Any]:
        if isinstance(call.message, Notice):
            return self._engine.tell(call.message)
        assert isinstance(call.message, Question)
        self._step, self._question = self._step + 1, call.message
        return {name: self._ready[name] for name in call.sites}

    def _collect(self, collect: Collect) -> dict[str, Any]:
        members, is_training = collect.request.offers, self._question.training_round() is not None
        controls = {name: self.controls[name] for name in members if is_training and name in self.controls}
        whole = merged(
            collect.collector, self._engine.add_up(Task(self._step, self._question, collect.request, controls))
        )
        self.controls |= whole.controls if is_training else {}
        return {name: whole.errors.get(name) for name in members}
