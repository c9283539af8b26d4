"""Enters in the accounts what passes over the board. A site's time at work is as the site measured it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from hanse.federation.costs import Accounts, Purpose
from hanse.federation.gradient.showing import Shown
from hanse.federation.messages import Ready
from hanse.federation.requests import ToSites
from hanse.learning.gradient.job import Work
from hanse.network.serving.board import Board, Posting


class _Reply(NamedTuple):
    site: str
    time: float
    is_to_job: bool
    asked_size: int
    size: int
    work: Work | None


class Bookkeeper:
    def __init__(self, accounts: Accounts, board: Board) -> None:
        self._accounts, self._board, self._purpose = accounts, board, Purpose()
        self._replies: list[_Reply] = []  # They wait here, since another thread may be reading the accounts.
        self._origin: float | None = None
        board.on_reply = self._note

    @contextmanager
    def entering(self, request: ToSites) -> Iterator[None]:
        self._purpose.follow(request)
        accounts, is_training = self._accounts, self._purpose.is_training
        if is_training and self._origin is None:
            self._origin = time.monotonic() - accounts.books.seconds  # The coordinator's downtime does not count.
        yield
        replies, self._replies = self._replies, []
        for reply in replies:
            if reply.is_to_job and not is_training:
                self._replies.append(reply)  # Time moves on only with training.
            else:
                self._enter(reply)
        if is_training and self._origin is not None:
            now = accounts.books.seconds = time.monotonic() - self._origin
            for site, job in self._board.jobs.items():
                if site in job.fetched and self._board.presence[site].is_connected:
                    accounts.worked(site, job.fetched[site] - self._origin, now)

    def _note(self, site: str, posting: Posting, reply: Any) -> None:
        collector = posting.collector
        work = reply.work if isinstance(reply, Ready) else reply if isinstance(reply, Work) else None
        size = sum(collector.sizes) if collector is not None and reply is None else 0  # Most other replies are tiny.
        if isinstance(reply, Shown):
            asked = posting.command.message
            size, work = asked.large_reply_bytes(), reply.work if asked.steps_by_site() else None
        is_to_job = posting is not self._board.posting
        self._replies.append(_Reply(site, time.monotonic(), is_to_job, posting.frame.size, size, work))

    def _enter(self, reply: _Reply) -> None:
        self._accounts.exchanged([reply.site], reply.asked_size, reply.size, self._purpose)
        if reply.work is not None and self._origin is not None:
            end = reply.time - self._origin
            self._accounts.worked(reply.site, max(end - reply.work.seconds, 0.0), end)
            self._accounts.trained({reply.site: reply.work.steps})
