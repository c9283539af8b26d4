"""The way to one of the coordinator's addresses: its name, the route, and any proxy."""

import http.client
import socket
from concurrent.futures import ThreadPoolExecutor

from hanse.network.addresses import Address
from hanse.network.joining.connection import NETWORK_ERRORS, proxy_for, proxy_setting
from hanse.network.joining.doctor.steps import STEP_SECONDS, Finding, in_time
from hanse.network.joining.faults import explain


class Way:
    """Each check builds on what the one before it found."""

    def __init__(self, address: Address) -> None:
        self.address, self._proxy = address, proxy_for(address)
        self._first_hop = self._proxy.address if self._proxy else address
        self._label = f"the proxy {self._first_hop}" if self._proxy else str(address)
        self._ips: list[str] = []

    def check_name(self) -> Finding:
        host = self._first_hop.host
        try:
            found = in_time(lambda: socket.getaddrinfo(*self._first_hop, type=socket.SOCK_STREAM))
        except TimeoutError:
            return Finding("FAILED", f"This machine's name server gives no answer about {host}. Ask this site's IT.")
        except (OSError, UnicodeError):
            return Finding("FAILED", self.explain(socket.gaierror()))
        self._ips = list(dict.fromkeys(str(place[0]) for *_, place in found))
        words = f"{host} needs no look-up." if self._ips == [host] else f"{host} is {', '.join(self._ips)}."
        return Finding("ok", words + (f" It is the proxy, which looks up {self.address.host}." if self._proxy else ""))

    def check_route(self) -> Finding:
        with ThreadPoolExecutor(len(self._ips)) as pool:
            outcomes = dict(zip(self._ips, pool.map(self._knock, self._ips), strict=True))
        errors = {ip: error for ip, error in outcomes.items() if error is not None}
        self._ips = [ip for ip in outcomes if ip not in errors]
        if not self._ips:
            # A refusal comes from the machine itself, and so says more than another address's silence.
            telling = max(errors.values(), key=lambda error: isinstance(error, ConnectionRefusedError))
            return Finding("FAILED", self.explain(telling))
        words = f"Reached {self._label} over {_by_family(self._ips)}"
        if errors:
            words += f", but not over {_by_family(list(errors))}. One is enough, though connecting may be slower"
        return Finding("ok", f"{words}.")

    def check_proxy(self) -> Finding:
        if self._proxy is None:
            bypass = f"NO_PROXY bypasses the proxy for {self.address.host}."
            return Finding("skipped", bypass if proxy_setting() else "None is set in HTTPS_PROXY.")
        try:
            in_time(self.open).close()
        except (http.client.HTTPException, ConnectionError):
            return Finding("FAILED", f"There is no HTTP proxy's answer from {self._first_hop}. Check HTTPS_PROXY.")
        except NETWORK_ERRORS as error:
            return Finding("FAILED", self.explain(error))
        return Finding("ok", f"{self._first_hop} connects to {self.address}.")

    def open(self) -> socket.socket:
        """To the coordinator, ready for TLS."""
        connection = http.client.HTTPConnection(self._ips[0], self._first_hop.port, timeout=STEP_SECONDS)
        if self._proxy:
            connection.set_tunnel(*self.address, headers=self._proxy.headers)
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        opened: socket.socket = connection.sock
        return opened

    def explain(self, error: Exception) -> str:
        return explain(error, self.address, self._proxy.address if self._proxy else None)

    def _knock(self, ip: str) -> OSError | None:
        try:
            socket.create_connection((ip, self._first_hop.port), STEP_SECONDS).close()
        except OSError as error:
            return error
        return None


def _by_family(ips: list[str]) -> str:
    families = {"IPv4": [ip for ip in ips if ":" not in ip], "IPv6": [ip for ip in ips if ":" in ip]}
    return " and ".join(f"{family} ({', '.join(own)})" for family, own in families.items() if own)
