"""A read-only page that shows a run as it goes."""

import asyncio
import ipaddress
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from aiohttp import web
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hanse.errors import InputError
from hanse.network.addresses import Address
from hanse.network.serving.driver import Driver
from hanse.report import formatting, glossary
from hanse.report.record import Round

REFRESH_SECONDS = 3
REST_PER_SECOND_OF_DRAWING = 10  # Drawing competes with the run for the interpreter, even in a thread.
_HEADERS = {
    # The charts are styled by attributes.
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@asynccontextmanager
async def live_page(driver: Driver, address: Address) -> AsyncIterator[str]:
    """Serves the page while the block runs, and gives its URL."""
    with _listening_socket(address) as listening:
        bound, port = listening.getsockname()[:2]
        is_private, curves = _is_loopback(bound), _Curves()

        async def handle(request: web.BaseRequest) -> web.Response:
            response = _refusal(request, address.host if is_private else None)
            if response is None:
                response = web.Response(text=_page(driver, await curves.of(_rounds(driver))), content_type="text/html")
            response.headers.update(_HEADERS)
            response.force_close()
            return response

        silent = logging.Logger("silent", logging.CRITICAL)
        http = web.Server(handle, access_log=None, logger=silent, auto_decompress=False, lingering_time=0)
        server = await asyncio.get_running_loop().create_server(http, sock=listening)
        host = socket.gethostname() if ipaddress.ip_address(bound).is_unspecified else address.host
        warning = "" if is_private else " (it has no password or encryption: anyone who can reach it can read it)"
        try:
            yield f"http://{Address(host, port)}/{warning}"
        finally:
            server.close()
            http.pre_shutdown()
            await http.shutdown(0.1)


def _listening_socket(address: Address) -> socket.socket:
    try:
        family = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0][0]
        return socket.create_server(address, family=family, dualstack_ipv6=address.host == "::")
    except OSError as error:
        raise InputError(
            f"Cannot serve the live page on {address}: {(error.strerror or str(error)).partition(' (')[0]}. Give "
            "--live another port of this machine, port 0 for any free one, or 'off'."
        ) from error


def _refusal(request: web.BaseRequest, private_host: str | None) -> web.Response | None:
    # A web page elsewhere could point its own name at this machine, and so read what only this machine should.
    if private_host is not None and not _names_this_machine(request.headers.get("Host", ""), private_host):
        return web.Response(status=403, text="Open this page as localhost, or by the address that was printed.")
    if request.method not in ("GET", "HEAD"):
        return web.Response(status=405, text="This page is read-only.", headers={"Allow": "GET, HEAD"})
    return None if request.path == "/" else web.Response(status=404, text="There is only one page, at /.")


def _names_this_machine(header: str, own_host: str) -> bool:
    """With any port, since an SSH tunnel may change it."""
    try:
        host = Address.parse(header, 80).host
    except InputError:
        return False
    return host in ("localhost", own_host) or _is_loopback(host)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _page(driver: Driver, curves: Markup) -> str:
    plan, rounds = driver.plan, _rounds(driver)
    context = {
        "study": plan.study,
        "stage": driver.stage,
        "done": rounds[-1].number if rounds else 0,
        "total": driver.planned_rounds,
        "sites": {site: _state(driver, site) for site in driver.sites},
        "absences": _absences(rounds),
        "curves": curves,
        "now": _time_ago(0),
        "refresh": REFRESH_SECONDS,
    }
    return _environment().get_template("live.html").render(context)


def _rounds(driver: Driver) -> list[Round]:
    return [done for _, done in sorted(driver.rounds.copy().items())]  # Another thread adds to them.


def _absences(rounds: list[Round]) -> dict[tuple[str, str], list[str]]:
    """By site and reason, the stretches of rounds that were missed, with the latest first."""
    stretches: dict[tuple[str, str], list[list[int]]] = {}
    for done in reversed(rounds):
        for absence in done.missing.items():
            own = stretches.setdefault(absence, [])
            if own and own[-1][0] == done.number + 1:
                own[-1][0] = done.number
            else:
                own.append([done.number, done.number])
    return {
        absence: [f"{first:,}" if first == last else f"{first:,} to {last:,}" for first, last in own]
        for absence, own in stretches.items()
    }


class _State(NamedTuple):
    tone: str  # Its class in the page's style.
    words: str
    detail: str = ""


def _state(driver: Driver, site: str) -> _State:
    member, presence = driver.authority.register.members.get(site), driver.board.presence[site]
    standing = member.standing if member else "invited"
    if standing == "revoked":
        return _State("bad", "Revoked", "It needs a new invitation to come back.")
    if standing != "enrolled":
        return _State("idle", "Not yet joined", "" if standing == "invited" else "Its invitation has expired.")
    since = None if presence.last_heard is None else _time_ago(time.monotonic() - presence.last_heard)
    if presence.is_missing:
        heard = f" Last heard at {since}." if since else ""
        return _State("bad", "Missing", f"It let a deadline pass, and is not waited for.{heard}")
    if since is None:
        return _State("idle", "Joined, but not connected yet", "It may be reading its data, or awaiting approval.")
    if not presence.is_connected:
        return _State("doubtful", f"Not connected since {since}")
    is_working = site in driver.board.jobs or driver.board.posting_for(site, "commands") is not None
    return _State("good", "Connected and working" if is_working else "Connected and waiting")


def _time_ago(seconds: float) -> str:
    now = datetime.now()
    then = (now - timedelta(seconds=seconds)).astimezone()
    return then.strftime("%H:%M:%S %Z" if then.date() == now.date() else "%Y-%m-%d %H:%M %Z")


class _Curves:
    """Drawn in one thread at a time, when someone looks and the rounds have changed."""

    def __init__(self) -> None:
        self._rounds: list[Round] = []
        self._html, self._rests_until = Markup(), 0.0
        self._drawing: asyncio.Task[None] | None = None

    async def of(self, rounds: list[Round]) -> Markup:
        """The last that were drawn, if new ones are slow to come."""
        if self._drawing is None and rounds != self._rounds and time.monotonic() >= self._rests_until:
            self._drawing = asyncio.create_task(self._redraw(rounds))
        if self._drawing is not None:
            await asyncio.wait([self._drawing], timeout=0.5)
        return self._html

    async def _redraw(self, rounds: list[Round]) -> None:
        began = time.monotonic()
        try:
            self._html = await asyncio.to_thread(_draw, rounds)
        finally:
            ended = time.monotonic()
            self._rounds, self._drawing = rounds, None
            self._rests_until = ended + REST_PER_SECOND_OF_DRAWING * min(ended - began, 1)


def _draw(rounds: list[Round]) -> Markup:
    if sum(bool(done.scores) for done in rounds) < 2:
        return Markup()
    from hanse.report.sections import learning_curves  # The plotting library is slow to import.

    drawn = learning_curves(rounds)
    return Markup(_environment().get_template("curves.html").render(drawn) if drawn["curves"] else "")


@cache
def _environment() -> Environment:
    loader = ChoiceLoader([PackageLoader("hanse.network.serving"), PackageLoader("hanse.report")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(glossary=glossary)
    environment.filters.update(
        metric_title=glossary.TITLES.__getitem__, score=formatting.score, series=formatting.series, whole="{:,}".format
    )
    return environment
