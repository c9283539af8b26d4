"""A simulation's sites on Dask workers.

Each worker builds a crew from its share of the study and keeps it. A task brings all else that it needs, so if a worker
is lost, another builds that crew again and the task gives the same result.
"""

import copy
import os
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from hanse.errors import HanseError, InputError
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice
from hanse.federation.site import Terms
from hanse.plan.plan import Plan
from hanse.secure.interface import Collector, Scheme
from hanse.simulation.crew import Crew, Errand, Part, Task, merged
from hanse.simulation.sources import site_samples
from hanse.study.source import Source
from hanse.study.study import Study

SECONDS_TO_CONNECT, SECONDS_FOR_A_WORKER = 30, 3600
PARTS_PER_BRANCH = 4

T = TypeVar("T")


@dataclass(frozen=True)
class _Share:
    key: str
    study: Study
    every: slice  # Of the study's sites.
    secret: bytes
    batched: bool | None


@dataclass
class _Kept:
    crew: Crew
    roster: list[str]
    told: int = 0
    last: tuple[int, Part] | None = None


_KEPT: dict[str, _Kept] = {}
_ONE_TASK_AT_A_TIME = threading.Lock()  # Torch's generator belongs to the process, and a worker may have threads.


class Cluster:
    def __init__(self, plan: Plan, cluster: Any, batched: bool | None, announce: Callable[[str], None]) -> None:
        self._is_ours = isinstance(cluster, str)
        self._client = _connect(cluster) if self._is_ours else cluster
        self._plan, self._run, self._standing = plan, secrets.token_hex(8), list[Notice[Any]]()
        try:
            announce("Waiting for the cluster's workers")
            self._client.wait_for_workers(1, timeout=SECONDS_FOR_A_WORKER)
            self._homes = sorted(self._client.nthreads())
            self._whole = _Share(
                f"{self._run} all", _with_absolute_paths(plan.study), slice(None), os.urandom(32), batched
            )
            # As tasks, not scattered data, so that the scheduler can give a lost share out again.
            self._shares = [self._submit(home, copy.copy, self._share(n)) for n, home in enumerate(self._homes)]
            announce("Reading the data at the workers")
            rosters = self._on_crews(_roster)
        except BaseException:
            self.close()
            raise
        self.names = plan.settings.sites or rosters[0]

    def offers(self) -> dict[str, bytes]:
        return _joined(self._on_crews(lambda kept: kept.crew.offers()))

    def tell(self, notice: Notice[Any]) -> dict[str, Any]:
        replies = _joined(self._on_crews(lambda kept: kept.crew.tell(notice)))
        self._standing += [notice] if notice.is_standing else []
        return replies

    def run(self, errand: Errand) -> dict[str, Any]:
        return _joined(self._on_crews(lambda kept: kept.crew.run(errand)))

    def each(self, function: Callable[[Holdings], T]) -> dict[str, T]:
        outcomes = _joined(self._on_crews(lambda kept: kept.crew.each(function)))
        return {name: outcomes[name] for name in self.names}

    def add_up(self, task: Task) -> Sequence[Part]:
        parts, layout = self._tasks(_add_up, task), Terms(task.request, task.question.fields()).layout
        while len(parts) > 1:
            branches = (parts[start : start + PARTS_PER_BRANCH] for start in range(0, len(parts), PARTS_PER_BRANCH))
            parts = [self._client.submit(_merge, self._plan.scheme, layout, *own, pure=False) for own in branches]
        return self._gather(parts)

    def with_all(self, function: Callable[[Plan, list[Holdings]], T]) -> T:
        def on_all(kept: _Kept) -> T:
            return function(kept.crew.plan, [site.holdings for site in kept.crew.sites.values()])

        outcome: T = self._gather([self._submit(self._homes[0], _on_crew, self._whole, self._standing, on_all)])[0]
        return outcome

    def close(self) -> None:
        try:
            self._client.run(_drop, self._run, on_error="ignore")
        finally:
            if self._is_ours:
                self._client.close()

    def _share(self, number: int) -> _Share:
        study, every = copy.copy(self._whole.study), slice(number, None, len(self._homes))
        if study.sources:  # A worker is sent its own sites' data only.
            study.sources, study._tables, every = dict(list(study.sources.items())[every]), {}, slice(None)
        return replace(self._whole, key=f"{self._run} {number}", study=study, every=every)

    def _on_crews(self, function: Callable[[_Kept], T]) -> list[T]:
        return self._gather(self._tasks(function))

    def _tasks(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        alive = sorted(self._client.nthreads()) or self._homes
        self._homes = [home if home in alive else alive[n % len(alive)] for n, home in enumerate(self._homes)]
        pairs = zip(self._homes, self._shares, strict=True)
        return [self._submit(home, _on_crew, share, self._standing, function, *arguments) for home, share in pairs]

    def _submit(self, home: str, *call: Any) -> Any:
        return self._client.submit(
            _Call(*call).run, *_futures(call), workers=[home], allow_other_workers=True, pure=False
        )

    def _gather(self, futures: list[Any]) -> list[Any]:
        from distributed import KilledWorker

        try:
            outcomes: list[Any] = self._client.gather(futures)
        except KilledWorker as error:
            raise HanseError("The same task has ended several workers, perhaps for lack of memory.") from error
        return outcomes


class _Call:
    """Keeps Dask from looking into the arguments, which it would copy piece by piece. Futures pass beside it."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function = function
        self._arguments = [... if _futures([argument]) else argument for argument in arguments]

    def run(self, *resolved: Any) -> Any:
        values = iter(resolved)
        return self._function(*(next(values) if argument is ... else argument for argument in self._arguments))


def _futures(arguments: Sequence[Any]) -> list[Any]:
    from distributed import Future

    return [argument for argument in arguments if isinstance(argument, Future)]


def _with_absolute_paths(study: Study) -> Study:
    """A worker has another working directory."""

    def absolute(source: Source) -> Source:
        files = {key: own.absolute() for key, own in vars(source).items() if isinstance(own, Path)}
        return replace(source, **files)  # type: ignore[arg-type]

    study = copy.copy(study)
    study.sources = {name: absolute(source) for name, source in study.sources.items()}
    study.to_divide = study.to_divide and absolute(study.to_divide)
    return study


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("A cluster needs Dask. In Hanse's folder, run: pip install '.[cluster]'") from error
    try:
        return Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Dask scheduler at {address}.", evidence=str(error)) from error


def _on_crew(share: _Share, standing: list[Notice[Any]], function: Callable[..., T], *arguments: Any) -> T:
    with _ONE_TASK_AT_A_TIME:
        if share.key not in _KEPT:
            plan, samples = Plan(share.study), list(site_samples(share.study, lambda _: None))
            roster = plan.settings.sites or [name for name, _, _ in samples]
            holdings = [plan.holdings(*own) for own in samples[share.every]]
            _KEPT[share.key] = _Kept(Crew(plan, holdings, sorted(roster), share.secret, share.batched), roster)
        kept = _KEPT[share.key]
        for notice in standing[kept.told :]:
            kept.crew.tell(notice)
        kept.told = len(standing)
        return function(kept, *arguments)


def _roster(kept: _Kept) -> list[str]:
    return kept.roster


def _add_up(kept: _Kept, task: Task) -> Part:
    # Dask runs a task again if its result was lost with another worker, and a site never masks twice.
    if kept.last is None or kept.last[0] != task.request.number:
        kept.last = task.request.number, kept.crew.add_up(task)
    return kept.last[1]


def _merge(scheme: Scheme, layout: Any, *parts: Part) -> Part:
    return merged(Collector(scheme, layout, list(parts[0].subtotal.received)), parts)


def _drop(run: str) -> None:
    for key in [key for key in _KEPT if key.startswith(run)]:
        del _KEPT[key]


def _joined(parts: list[dict[str, T]]) -> dict[str, T]:
    return {name: value for part in parts for name, value in part.items()}
