"""Forked processes that share a crew's rows, and each train some of its sites on one thread."""

import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from hanse.errors import HanseError
from hanse.processes import keep_freed_memory
from hanse.simulation.crew import Crew, Part, Task

if TYPE_CHECKING:
    from hanse.learning.gradient.batching import Chunk


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def can_fork() -> bool:
    import torch

    # Forking is unsafe on macOS and once CUDA is in use, and a daemon may have no children.
    return sys.platform == "linux" and not torch.cuda.is_available() and not multiprocessing.current_process().daemon


class Workers:
    def __init__(self, crew: Crew, count: int) -> None:
        context = multiprocessing.get_context("fork")
        self._pipes: list[Connection] = []
        self._processes = []
        for _ in range(count):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            self._processes.append(context.Process(target=_work, args=(crew, theirs, self._pipes), daemon=True))
            with warnings.catch_warnings(action="ignore"):  # About other threads, none of whose locks a worker takes.
                self._processes[-1].start()
            theirs.close()

    def add_up(self, task: Task, chunks: "Sequence[Chunk]", steps: dict[str, int]) -> list[Part]:
        shares: list[list[Chunk]] = [[] for _ in self._pipes]
        loads = [0] * len(shares)
        for chunk in chunks:
            lightest = loads.index(min(loads))
            shares[lightest].append(chunk)
            loads[lightest] += sum(steps[site] for site in chunk.sites)
        busy = [(pipe, share) for pipe, share in zip(self._pipes, shares, strict=True) if share]
        try:
            for pipe, share in busy:
                carried = {s: task.carried[s] for chunk in share for s in chunk.sites if s in task.carried}
                pipe.send((replace(task, carried=carried), share))
            outcomes = [pipe.recv() for pipe, _ in busy]
        except (EOFError, OSError) as error:
            raise HanseError("A worker process ended, perhaps for lack of memory. Try fewer --workers.") from error
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def close(self) -> None:
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            pipe.close()
            process.kill()
            process.join()


def _work(crew: Crew, pipe: Connection, parents_ends: list[Connection]) -> None:
    import torch

    for end in parents_ends:
        end.close()  # So that the pipe ends when the parent does.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    keep_freed_memory()
    try:
        while True:
            task, chunks = pipe.recv()
            try:
                outcome: Part | Exception = crew.add_up(task, chunks)
            except Exception as error:
                outcome = error
            pipe.send(outcome)
    except (EOFError, OSError):
        return
