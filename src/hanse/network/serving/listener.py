"""Accepting TLS connections, with limits that hold before anyone is known."""

import asyncio
import socket
import ssl
import time
from collections import Counter, OrderedDict
from collections.abc import Callable

from aiohttp import web
from cryptography import x509

from hanse.errors import InputError
from hanse.network.addresses import Address
from hanse.network.identity.certificates import key_digest

MOST_STRANGERS, MOST_STRANGERS_PER_HOST = 256, 64  # Connections with no certificate, or none yet.
STRANGER_SECONDS = 10.0
MOST_CONNECTIONS_PER_SITE = 8
_MOST_REMEMBERED = 10_000


def listening_socket(address: Address) -> socket.socket:
    try:
        family = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0][0]
        server = socket.create_server(address, family=family, backlog=512, dualstack_ipv6=address.host == "::")
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address}: {error.strerror}. --listen takes an address of this machine, such as "
            "0.0.0.0:8443. The name that sites use goes in --address."
        ) from error
    server.setblocking(False)
    return server


def client_key(transport: asyncio.BaseTransport | None) -> str | None:
    """TLS has already checked that the certificate is the authority's, and that the client holds its key."""
    tls = transport and transport.get_extra_info("ssl_object")
    data = tls and tls.getpeercert(binary_form=True)
    return key_digest(x509.load_der_x509_certificate(data)) if data else None


class Listener:
    def __init__(self, handler: Callable[[], web.RequestHandler], tls: ssl.SSLContext) -> None:
        self.keys: dict[asyncio.Transport, str] = {}
        self._handler, self._tls = handler, tls
        self._strangers: Counter[str] = Counter()

    async def accept_on(self, server: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as admissions:
            while True:
                try:
                    connection, (host, *_) = await loop.sock_accept(server)
                except OSError:  # Out of descriptors, or the client has already gone.
                    await asyncio.sleep(0.1)
                    continue
                if self._strangers.total() >= MOST_STRANGERS or self._strangers[host] >= MOST_STRANGERS_PER_HOST:
                    connection.close()
                else:
                    self._strangers[host] += 1
                    admissions.create_task(self._admit(connection, host))

    async def _admit(self, connection: socket.socket, host: str) -> None:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                self._handler, connection, ssl=self._tls, ssl_handshake_timeout=STRANGER_SECONDS, ssl_shutdown_timeout=1
            )
            if key := client_key(transport):
                return self._remember(transport, key)
            for _ in range(int(STRANGER_SECONDS * 4)):
                if not transport.is_closing():
                    await asyncio.sleep(0.25)
            transport.abort()
        except (OSError, RuntimeError, ValueError):  # A failed handshake, or a connection that closed under us.
            connection.close()
        finally:
            self._strangers -= Counter([host])

    def _remember(self, transport: asyncio.Transport, key: str) -> None:
        """A site's oldest connections give way, since after a cut the coordinator may still believe in them."""
        self.keys = {other: own for other, own in self.keys.items() if not other.is_closing()} | {transport: key}
        for stale in [other for other, own in self.keys.items() if own == key][:-MOST_CONNECTIONS_PER_SITE]:
            stale.abort()


class RateLimit:
    """A bucket of tokens for each name."""

    def __init__(self, burst: float, per_second: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def allows(self, name: str, cost: float = 1.0) -> bool:
        now = time.monotonic()
        tokens, then = self._buckets.pop(name, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._per_second)
        self._buckets[name] = (tokens - cost if tokens >= 1 else tokens), now
        if len(self._buckets) > _MOST_REMEMBERED:
            self._buckets.popitem(last=False)
        return tokens >= 1
