"""Fetching commands and sending replies. A transfer that is cut goes on from where it stopped."""

import http.client
import time
from collections.abc import Callable, Iterable

import numpy as np

from hanse.errors import ProtocolError
from hanse.network import wire
from hanse.network.joining.connection import FIRST_PAUSE_SECONDS, Connection, RefusedError
from hanse.network.protocol import Command, Lane, Standing
from hanse.secure.groups import Bytes

MOST_COMMAND_BYTES = 1 << 30  # Beyond the model's own share, which is allowed for once the model is known.
_CLOSED, _RUN_IS_OVER, _MALFORMED = 409, 410, 422

Send = Callable[[], http.client.HTTPResponse]


class RunIsOverError(Exception):
    """The coordinator has begun another run."""


class Mailbox:
    def __init__(
        self, connection: Connection, run: str, site: str, log_head: Callable[[], str], lane: Lane = "commands"
    ) -> None:
        self.most_bytes = MOST_COMMAND_BYTES
        self._connection, self._run, self._site, self._log_head = connection, run, site, log_head
        self._lane, self._last_serial = lane, 0
        self._serial, self._frame, self._filled = 0, memoryview(b""), 0  # Of the command on its way in.

    def next_command(self, seconds: float | None = None) -> Command | None:
        """None if there was none for a while."""
        if not self._is_whole:
            self._exchange(None, seconds)
        if not self._is_whole:
            return None
        frame, self._frame, self._filled = self._frame, memoryview(b""), 0
        command: Command = wire.decode(frame, Command)
        if (command.run, command.serial) != (self._run, self._serial) or command.serial <= self._last_serial:
            raise ProtocolError("The coordinator sent a command of another run, or one that came before.")
        self._last_serial = command.serial
        return command

    def put_back(self) -> None:
        """The last command was not acted on, so it may come again."""
        self._last_serial -= 1
        time.sleep(FIRST_PAUSE_SECONDS)

    def standing(self) -> Standing:
        try:
            body = self._connection.persist(lambda: self._connection.fetch("GET", "/standing", self._stamp()))
        except RefusedError as refusal:
            if refusal.status == _RUN_IS_OVER:
                raise RunIsOverError from refusal
            raise
        standing: Standing = wire.decode(body, Standing)
        return standing

    def reply(self, body: bytes, is_failure: bool = False, seconds: float | None = None) -> bool:
        """Whether the coordinator took it."""
        path = "/failure" if is_failure else "/reply"
        return self._exchange(
            lambda: self._connection.request("POST", path, self._stamp(self._last_serial), body), seconds
        )

    def upload(self, blocks_from: Callable[[int], bytes | Iterable[Bytes]], size_from: Callable[[int], int]) -> None:
        has_tried = False

        def send() -> http.client.HTTPResponse:
            nonlocal has_tried
            start = 0
            if has_tried:
                start = wire.decode(self._connection.fetch("GET", "/blocks", self._stamp(self._last_serial)), int)
            has_tried, stamp = True, self._stamp(self._last_serial, start)
            length = {"Content-Length": str(size_from(start))}
            return self._connection.request("PUT", "/blocks", stamp, blocks_from(start), length)

        self._exchange(send)

    @property
    def _is_whole(self) -> bool:
        return 0 < self._filled == len(self._frame)

    def _stamp(self, serial: int = 0, start: int = 0) -> dict[str, object]:
        return {
            "run": self._run,
            "site": self._site,
            "lane": self._lane,
            "serial": serial,
            "start": start,
            "log": self._log_head(),
        }

    def _exchange(self, send: Send | None, seconds: float | None = None) -> bool:
        """The answer to a reply is the next command, which saves a round trip."""

        def attempt() -> None:
            nonlocal send
            if send is None:
                response = self._connection.request("GET", "/command", self._stamp(self._serial, self._filled))
            else:
                response, send = send(), None
            self._receive(response)

        try:
            self._connection.persist(attempt, seconds)
        except RefusedError as refusal:
            if refusal.status == _RUN_IS_OVER:
                raise RunIsOverError from refusal
            if refusal.status not in (_CLOSED, _MALFORMED):
                raise
            return False
        return True

    def _receive(self, response: http.client.HTTPResponse) -> None:
        if response.status == http.client.NO_CONTENT:
            response.read()
            return
        serial, start = (response.getheader(name, "") for name in ("Hanse-Serial", "Hanse-Start"))
        if not (serial.isdecimal() and start.isdecimal() and response.length):
            raise ProtocolError("The coordinator's answer is malformed.")
        if not int(start):
            if response.length > self.most_bytes:
                raise ProtocolError(f"The coordinator's command is larger than the {self.most_bytes:,} bytes allowed.")
            self._serial, self._frame, self._filled = int(serial), np.empty(response.length, np.uint8).data, 0
        if (int(serial), int(start), response.length) != (self._serial, self._filled, len(self._frame) - self._filled):
            raise ProtocolError("The coordinator did not go on from where the transfer stopped.")
        while self._filled < len(self._frame):
            count = response.readinto(self._frame[self._filled : self._filled + (1 << 20)])
            if not count:
                raise http.client.IncompleteRead(b"")
            self._filled += count
