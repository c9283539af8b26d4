"""The coordinator's HTTPS routes. Who is asking is settled before any body is read."""

import asyncio
import base64
import binascii
import time
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

import msgspec
from aiohttp import web

from hanse.errors import ProtocolError
from hanse.files import StorageError
from hanse.network import wire
from hanse.network.identity.authority import Authority, NotAdmittedError
from hanse.network.protocol import (
    LONGEST_POLL_SECONDS,
    Announcement,
    Failure,
    Finish,
    Stamp,
    Standing,
    Stop,
    reply_type,
)
from hanse.network.serving.board import Board, Posting
from hanse.network.serving.listener import RateLimit, client_key

Handler = Callable[[web.BaseRequest, str], Awaitable[web.StreamResponse]]


class Routes:
    def __init__(
        self,
        authority: Authority,
        board: Board,
        announcement: Callable[[str], Announcement],
        standing: Callable[[], Standing],
    ) -> None:
        self._authority, self._board, self._announcement, self._standing = authority, board, announcement, standing
        self.known_key: Callable[[Any], str | None] = lambda transport: None
        self.enrolled = asyncio.Event()
        self._failed_enrolments = RateLimit(burst=20, per_second=0.2)
        self._enrolments = RateLimit(burst=20, per_second=0.2)
        self._requests = RateLimit(burst=5000, per_second=2000)
        self._routes: dict[tuple[str, str], Handler] = {
            ("GET", "/study"): self._study,
            ("GET", "/standing"): self._standing_notices,
            ("GET", "/command"): self._command,
            ("POST", "/reply"): self._reply,
            ("POST", "/failure"): self._reply,
            ("GET", "/blocks"): self._blocks_received,
            ("PUT", "/blocks"): self._blocks,
        }

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if (request.method, request.path) == ("POST", "/enrol"):
                return self._enrol(request)
            site = self._site_of(request)
            route = self._routes.get((request.method, request.path))
            if route is None:
                raise _RefusalError(404, "There is no such route. Is the site's Hanse of the same version?")
            return await route(request, site)
        except _RefusalError as refusal:
            response = web.Response(status=refusal.status, text=refusal.cause)
        except NotAdmittedError as error:
            response = web.Response(status=403, text=error.cause)
        except ProtocolError as error:
            response = web.Response(status=400, text=error.cause)
        except StorageError:
            response = web.Response(status=503, text="The coordinator cannot write to its disk.")
        except (ConnectionError, asyncio.IncompleteReadError):
            response = web.Response(status=503, text="The transfer was cut.")
        if response.status != 409 or request.can_read_body:
            response.force_close()
        return response

    def _site_of(self, request: web.BaseRequest) -> str:
        key = self.known_key(request.transport) or client_key(request.transport)
        if key is None:
            raise _RefusalError(401, "This needs a site's certificate from this federation.")
        site = self._authority.site_with(key)
        if site not in self._board.presence:
            raise _RefusalError(403, "This site belongs to the federation, but not to the study that is running.")
        if not self._requests.allows(site):
            raise _RefusalError(429, "Too many requests.")
        return site

    def _stamp(self, request: web.BaseRequest, site: str) -> Stamp:
        try:
            stamp = msgspec.convert(dict(request.query), Stamp, strict=False)
        except msgspec.ValidationError as error:
            raise _RefusalError(400, "The request does not say which run, site and command it belongs to.") from error
        if stamp.site != site:
            raise _RefusalError(403, "The request names another site than its certificate does.")
        if stamp.run != self._board.run:
            raise _RefusalError(410, "That run is over.")
        self._board.heard(site, request.transport)
        self._board.presence[site].log_head = stamp.log or self._board.presence[site].log_head
        return stamp

    def _open_posting(self, stamp: Stamp) -> Posting:
        posting = self._board.posting_for(stamp.site, stamp.lane)
        if posting is None or posting.command.serial != stamp.serial:
            raise _RefusalError(409, "That command is answered or closed.")
        return posting

    def _enrol(self, request: web.BaseRequest) -> web.Response:
        """All in headers, so a stranger can send no body."""
        host, site = request.remote or "", unquote(request.headers.get("Hanse-Site", ""))
        if not self._failed_enrolments.allows(host, cost=0) or not self._enrolments.allows(site, cost=0):
            raise _RefusalError(429, "Too many attempts to enrol.")
        try:
            signing_request = base64.b64decode(request.headers.get("Hanse-Request", ""))
            certificate = self._authority.issue(site, signing_request, request.headers.get("Hanse-Token"))
        except (NotAdmittedError, ProtocolError, binascii.Error, ValueError) as error:
            self._failed_enrolments.allows(host)
            raise _RefusalError(403, getattr(error, "cause", "The request is not valid.")) from error
        self._enrolments.allows(site)
        self.enrolled.set()
        response = web.Response(body=certificate)
        response.force_close()
        return response

    async def _study(self, request: web.BaseRequest, site: str) -> web.StreamResponse:
        return web.Response(body=wire.to_bytes(self._announcement(site)))

    async def _standing_notices(self, request: web.BaseRequest, site: str) -> web.StreamResponse:
        self._stamp(request, site)
        return web.Response(body=wire.to_bytes(self._standing()))

    async def _command(self, request: web.BaseRequest, site: str) -> web.StreamResponse:
        stamp = self._stamp(request, site)
        return await self._next(request, stamp, stamp.serial, stamp.start)

    async def _reply(self, request: web.BaseRequest, site: str) -> web.StreamResponse:
        stamp = self._stamp(request, site)
        if request.content_length is None or request.content_length > self._board.most_reply_bytes:
            raise _RefusalError(
                413, f"A reply must give its length, of at most {self._board.most_reply_bytes:,} bytes."
            )
        body = await request.content.readexactly(request.content_length)
        posting = self._open_posting(stamp)
        try:
            if request.path == "/failure":
                reply = wire.decode(body, Failure).as_error(site)
            elif posting.collector is None:
                reply = wire.decode(body, reply_type(posting.command.message))
            else:
                raise ProtocolError("A sum was answered with no blocks.")
        except ProtocolError as error:
            raise self._malformed(site, posting) from error
        self._board.accept(site, posting, reply)
        if isinstance(posting.command.message, Finish | Stop):
            return web.Response(status=204)
        del posting  # A model's worth of memory, which must not wait with this request.
        return await self._next(request, stamp)

    async def _blocks_received(self, request: web.BaseRequest, site: str) -> web.StreamResponse:
        collector = self._open_posting(self._stamp(request, site)).collector
        return web.Response(body=wire.to_bytes(collector.received[site] if collector else 0))

    async def _blocks(self, request: web.BaseRequest, site: str) -> web.StreamResponse:
        stamp = self._stamp(request, site)
        posting = self._open_posting(stamp)
        collector = posting.collector
        if (
            not collector
            or stamp.start > collector.received[site]
            or request.content_length != sum(collector.sizes[stamp.start :])
        ):
            raise self._malformed(site, posting)
        for index in range(stamp.start, len(collector.sizes)):
            block = await request.content.readexactly(collector.sizes[index])
            self._open_posting(stamp).last_transfer = time.monotonic()
            collector.add(site, index, block)
        self._board.accept(site, posting, None)
        del posting, collector  # A sum's worth of memory, which must not wait with this request.
        return await self._next(request, stamp)

    def _malformed(self, site: str, posting: Posting) -> "_RefusalError":
        self._board.accept(site, posting, ProtocolError("Its message was malformed.", site=site))
        return _RefusalError(422, "The message was malformed, so it is left out.")

    async def _next(
        self, request: web.BaseRequest, stamp: Stamp, serial: int = 0, start: int = 0
    ) -> web.StreamResponse:
        """Waits for the site's next command. If that is still `serial`, it is sent from byte `start`."""
        posting = await self._board.next_for(stamp.site, stamp.lane, LONGEST_POLL_SECONDS)
        if posting is None:
            return web.Response(status=204)
        self._site_of(request)  # It may have been revoked while it waited.
        frame, current = posting.frame, posting.command.serial
        start = min(start, frame.size) if serial == current else 0
        response = web.StreamResponse(headers={"Hanse-Serial": str(current), "Hanse-Start": str(start)})
        response.content_length = frame.size - start
        await response.prepare(request)
        for chunk in frame.chunks(start):
            await response.write(chunk)
            posting.last_transfer = time.monotonic()
        posting.fetched[stamp.site] = posting.last_transfer
        return response


class _RefusalError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        self.status, self.cause = status, cause
