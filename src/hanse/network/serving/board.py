"""Where the coordinator posts one command at a time, and sites fetch it and leave their replies."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hanse.errors import listed
from hanse.federation.messages import Message
from hanse.network.protocol import Command, Version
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


@dataclass
class Posting:
    command: Command
    frame: Frame
    sites: Sequence[str]
    collector: Collector | None
    replies: dict[str, Any] = field(default_factory=dict)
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
        self.on_reply: Callable[[str], None] = lambda site: None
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
        self._serial += 1
        command = Command(self.run, self._serial, standing, message)
        posting = self.posting = Posting(command, Frame(command), sites, collector)
        self._announce_change()
        try:
            await self._wait_for(posting, enough)
        finally:
            self.posting = None
        return posting.replies

    def close(self) -> None:
        """Lets waiting requests go, so that their sites hear that the last reply has arrived."""
        self._is_closed = True
        self._announce_change()

    def heard(self, site: str, connection: asyncio.BaseTransport | None) -> None:
        presence = self.presence[site]
        if presence.is_missing or (presence.last_heard is None):
            self._say(f"Site {site} is {'back' if presence.is_missing else 'here'}.")
        presence.connection, presence.last_heard, presence.is_missing = connection, time.monotonic(), False

    def open_for(self, site: str, serial: int) -> Posting | None:
        posting = self.posting
        return posting if posting and posting.command.serial == serial and posting.awaits(site) else None

    def accept(self, site: str, posting: Posting, reply: Any) -> None:
        if posting is self.posting and posting.awaits(site):
            self.on_reply(site)
            posting.replies[site] = reply
            self._announce_change()

    async def next_for(self, site: str, seconds: float) -> Posting | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self._is_closed or (self.posting and self.posting.awaits(site))):
                    await self._changed.wait()
                return self.posting
        return None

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
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wake - now):
                    await self._changed.wait()
        return None

    def _give_up_on(self, sites: list[str]) -> None:
        for site in sites:
            if not self.presence[site].is_missing:
                self._say(f"Site {site} is missing: it did not answer within {self.deadline:g} seconds.")
            self.presence[site].is_missing = True

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
