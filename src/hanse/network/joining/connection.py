"""A site's line to the coordinator. It depends on no socket staying open, and every request is safe to repeat."""

import base64
import http.client
import random
import re
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar
from urllib.parse import unquote, urlencode, urlsplit

from hanse.errors import HanseError, InputError, ProtocolError
from hanse.network.addresses import Address
from hanse.network.joining.faults import explain, is_lasting
from hanse.network.protocol import LONGEST_POLL_SECONDS, MOST_CAUSE_LENGTH, MOST_REPLY_BYTES
from hanse.secure.groups import Bytes

CONNECT_SECONDS, SILENCE_SECONDS = 10, 2 * LONGEST_POLL_SECONDS + 5
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 5.0
NETWORK_ERRORS = (OSError, http.client.HTTPException)

T = TypeVar("T")


class RefusedError(InputError):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(f"The coordinator refuses: {cause}")
        self.status = status


class UnreachableError(HanseError):
    pass


class Proxy(NamedTuple):
    address: Address
    headers: dict[str, str]


def proxy_setting() -> str:
    proxies = urllib.request.getproxies()
    return proxies.get("https") or proxies.get("all") or ""


def proxy_for(address: Address) -> Proxy | None:
    """From HTTPS_PROXY, ALL_PROXY and NO_PROXY, in either letter case."""
    url = proxy_setting()
    if not url or urllib.request.proxy_bypass(address.host) or urllib.request.proxy_bypass(str(address)):
        return None
    if re.search(r"[/?#].*@", url.rpartition("://")[2]):  # Part of the password would pass for the host.
        raise InputError("In HTTPS_PROXY, write a password's / as %2F, its ? as %3F and its # as %23.")
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError
        place = Address(parts.hostname, parts.port or 80)
    except ValueError as error:  # The variable is not quoted, as it may hold a password.
        raise InputError("HTTPS_PROXY must have the form http://HOST:PORT, for a proxy that allows CONNECT.") from error
    if parts.username is None:
        return Proxy(place, {})
    secret = base64.b64encode(f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode()).decode()
    return Proxy(place, {"Proxy-Authorization": f"Basic {secret}"})


def connect(address: Address, tls: ssl.SSLContext) -> http.client.HTTPSConnection:
    proxy = proxy_for(address)
    connection = http.client.HTTPSConnection(
        *(proxy.address if proxy else address), timeout=CONNECT_SECONDS, context=tls
    )
    if proxy:
        connection.set_tunnel(*address, headers=proxy.headers)
    try:
        connection.connect()
    except BaseException:
        connection.close()
        raise
    connection.sock.settimeout(SILENCE_SECONDS)
    connection.auto_open = 0
    return connection


class Connection:
    def __init__(self, addresses: Sequence[Address], tls: ssl.SSLContext, say: Callable[[str], None]) -> None:
        self._addresses, self._tls, self._say = list(addresses), tls, say
        self._open: http.client.HTTPSConnection | None = None
        self._has_worked = False

    def use(self, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self.close()

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
        self._open = None

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: bytes | Iterable[Bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> http.client.HTTPResponse:
        """One try. The caller reads the response whole."""
        if self._open is None or self._open.sock is None:
            self._open = connect(self._addresses[0], self._tls)
        self._open.request(method, f"{path}?{urlencode(query)}" if query else path, body, headers or {})
        response = self._open.getresponse()
        self._has_worked = True
        if response.status < 300:
            return response
        cause = response.read(MOST_CAUSE_LENGTH).decode(errors="replace")
        if not response.isclosed():
            self.close()
        if response.status == 429 or response.status >= 500:
            raise http.client.HTTPException(cause)
        raise RefusedError(response.status, cause)

    def fetch(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        response = self.request(method, path, query, headers=headers)
        if response.length is None or response.length > 4 * MOST_REPLY_BYTES:
            raise ProtocolError("The coordinator's answer is too large.")
        return response.read()

    def persist(self, attempt: Callable[[], T], seconds: float | None = None) -> T:
        """Try until it works, or for so long. Each of the coordinator's addresses gets its turn."""
        began, pause, told = time.monotonic(), FIRST_PAUSE_SECONDS, set[str]()
        hopeless: dict[Address, str] = {}
        while True:
            try:
                outcome = attempt()
            except NETWORK_ERRORS as error:
                self.close()
                address = self._addresses[0]
                proxy = proxy_for(address)
                trouble = explain(error, address, proxy.address if proxy else None)
                self._addresses.append(self._addresses.pop(0))
                if is_lasting(error) and not self._has_worked:
                    hopeless[address] = trouble
                if len(hopeless) == len(self._addresses):
                    raise InputError(" ".join(dict.fromkeys(hopeless.values()))) from error
                if seconds is not None and time.monotonic() - began > seconds:
                    raise UnreachableError(trouble) from error
                if pause > 10 * FIRST_PAUSE_SECONDS and trouble not in told and seconds is None:
                    self._say(f"{trouble} Trying again until it works.")
                    told.add(trouble)
                time.sleep(pause * random.uniform(0.5, 1))
                pause = min(1.5 * pause, LONGEST_PAUSE_SECONDS)
            else:
                if told:
                    self._say("Connected.")
                return outcome
