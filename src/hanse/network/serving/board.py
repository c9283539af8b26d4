"""Where the coordinator posts one command at a time and a job for each site, and sites leave their replies."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hanse.errors import listed
from hanse.federation.messages import Message
from hanse.federation.requests import Await, Done
from hanse.network.protocol import LONGEST_POLL_SECONDS, MOST_REPLY_BYTES, Command, Lane, Version
from hanse.network.wire import Frame
from hanse.secure.interface import Collector

SECONDS_BETWEEN_REMINDERS = 30.0


@dataclass
class Presence:
    connection: asyncio.BaseTransport | None = None
    last_heard: float | None = None
    is_missing: bool = False  # It let a deadline pass, so it is not waited for until it is heard again.
    log_head: str = ""

    @property
    def is_connected(self) -> bool:
        return self.connection is not None and not self.connection.is_closing()


@dataclass(eq=False)
class Posting:
    command: Command
    frame: Frame
    sites: Sequence[str]
    collector: Collector | None
    replies: dict[str, Any] = field(default_factory=dict)
    fetched: dict[str, float] = field(default_factory=dict)  # When, by site.
    last_transfer: float = 0.0  # A deadline does not pass while bytes are moving.

    def awaits(self, site: str) -> bool:
        return site in self.sites and site not in self.replies


class Board:
    def __init__(
        self, run: str, sites: Sequence[str], first_serial: int, deadline: float, say: Callable[[str], None]
    ) -> None:
        self.run, self.deadline, self._say = run, deadline, say
        self.presence = {site: Presence() for site in sites}
        self.posting: Posting | None = None
        self.jobs: dict[str, Posting] = {}  # Until their sites reply.
        self.on_reply: Callable[[str, Posting, Any], None] = lambda *_: None
        self._done: dict[str, Any] = {}
        self.most_reply_bytes = MOST_REPLY_BYTES
        self._began = time.monotonic()
        self._serial, self._is_closed = first_serial, False
        self._changed = asyncio.Event()

    async def post(
        self,
        message: Message,
        standing: Version,
        sites: Sequence[str],
        enough: int | None,
        collector: Collector | None = None,
    ) -> dict[str, Any]:
        """The replies, as `federation.requests.Call` describes them."""
        posting = self.posting = self._new_posting(message, standing, sites, collector)
        self._announce_change()
        try:
            await self._wait_for(posting, enough)
        finally:
            self.posting = None
        return posting.replies

    def start(self, job: Message, standing: Version, sites: Sequence[str]) -> None:
        self.jobs |= dict.fromkeys(sites, self._new_posting(job, standing, sites, None))
        for site in sites:
            self._done.pop(site, None)
        self._announce_change()

    async def wait_for_jobs(self, wanted: Await) -> Done:
        reminded = time.monotonic()
        while True:
            here = (site for site in self._done if not (site in wanted.passed_over or self.presence[site].is_missing))
            replies, now = {site: self._done[site] for site in here}, time.monotonic()
            if len(replies) >= wanted.enough:
                return Done(replies, [site for site in self.presence if self._is_absent(site, now)])
            if now >= reminded + SECONDS_BETWEEN_REMINDERS:
                self._say(f"Waiting for {listed(site for site in self.presence if site not in replies)}.")
                reminded = now
            await self._change_within(SECONDS_BETWEEN_REMINDERS)

    def close(self) -> None:
        """Lets waiting requests go, so that their sites hear that the last reply has arrived."""
        self._is_closed = True
        self._announce_change()

    def heard(self, site: str, connection: asyncio.BaseTransport | None) -> None:
        presence = self.presence[site]
        if presence.is_missing or (presence.last_heard is None):
            self._say(f"Site {site} is {'back' if presence.is_missing else 'here'}.")
            self._announce_change()
        presence.connection, presence.last_heard, presence.is_missing = connection, time.monotonic(), False

    def posting_for(self, site: str, lane: Lane) -> Posting | None:
        posting = self.posting if lane == "commands" else self.jobs.get(site)
        return posting if posting and posting.awaits(site) else None

    def accept(self, site: str, posting: Posting, reply: Any) -> None:
        if posting in (self.posting, self.jobs.get(site)) and posting.awaits(site):
            self.on_reply(site, posting, reply)
            posting.replies[site] = reply
            if posting is not self.posting:
                del self.jobs[site]
                self._done[site] = reply
            self._announce_change()

    async def next_for(self, site: str, lane: Lane, seconds: float) -> Posting | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self._is_closed or self.posting_for(site, lane)):
                    await self._changed.wait()
                return self.posting_for(site, lane)
        return None

    def _is_absent(self, site: str, now: float) -> bool:
        presence = self.presence[site]
        silence = now - (presence.last_heard or self._began)
        return silence > self.deadline + (2 * LONGEST_POLL_SECONDS if presence.is_connected else 0)

    def _new_posting(
        self, message: Message, standing: Version, sites: Sequence[str], collector: Collector | None
    ) -> Posting:
        self._serial += 1
        # It never falls, since a late reply with a model must be told that it is late, not that it is too large.
        self.most_reply_bytes = max(self.most_reply_bytes, MOST_REPLY_BYTES + message.large_reply_bytes())
        command = Command(self.run, self._serial, standing, message)
        return Posting(command, Frame(command), sites, collector)

    async def _wait_for(self, posting: Posting, enough: int | None) -> None:
        reminded, enough_since = time.monotonic(), None
        while awaited := [site for site in posting.sites if site not in posting.replies]:
            now, wake = time.monotonic(), reminded + min(self.deadline, SECONDS_BETWEEN_REMINDERS)
            if enough is not None and len(posting.replies) >= enough:
                enough_since = enough_since or now
                expiry = max(enough_since, posting.last_transfer) + self.deadline
                if now >= expiry or all(self.presence[site].is_missing for site in awaited):
                    return self._give_up_on(awaited)
                wake = min(wake, expiry)
            if now >= wake:
                self._say(f"Waiting for {listed(awaited)}.")
                reminded = now
                continue
            await self._change_within(wake - now)
        return None

    async def _change_within(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def _give_up_on(self, sites: list[str]) -> None:
        for site in sites:
            if not self.presence[site].is_missing:
                self._say(f"Site {site} is missing: it did not answer within {self.deadline:g} seconds.")
            self.presence[site].is_missing = True

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
