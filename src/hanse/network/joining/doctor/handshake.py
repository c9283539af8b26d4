"""Whether it is the coordinator that answers, asked with no certificate and no token."""

import contextlib
import http.client
import ssl
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from cryptography import x509

from hanse.network.identity.certificates import client_tls, now
from hanse.network.joining.connection import NETWORK_ERRORS
from hanse.network.joining.doctor.steps import Finding, in_time
from hanse.network.joining.doctor.way import Way
from hanse.network.joining.faults import is_wrong_authority, is_wrong_protocol, is_wrong_time

_NO_CHECK_TIME = ssl.VerifyFlags(0x200000)  # OpenSSL's flag, which Python does not name.


class Handshake:
    def __init__(self, authority: x509.Certificate) -> None:
        self._authority = authority
        self.clock_lead: timedelta | None = None  # Of this machine over the coordinator.

    def check(self, way: Way) -> Finding:
        try:
            status = in_time(lambda: self._ask(way, client_tls(self._authority)))
        except NETWORK_ERRORS as error:
            return Finding("FAILED", self._diagnose(way, error))
        if status != http.HTTPStatus.UNAUTHORIZED:
            return Finding("FAILED", f"{way.address} answers with status {status}, as no Hanse coordinator would.")
        return Finding("ok", f"{way.address} is the coordinator that wrote the invitation, on TLS 1.3.")

    def _ask(self, way: Way, tls: ssl.SSLContext) -> int:
        with contextlib.closing(http.client.HTTPConnection(*way.address)) as connection:
            connection.sock = tls.wrap_socket(way.open(), server_hostname=way.address.host)
            connection.request("GET", "/study")
            with connection.getresponse() as response, contextlib.suppress(ValueError):
                date: datetime = parsedate_to_datetime(response.getheader("Date", ""))
                self.clock_lead = now() - date.replace(tzinfo=date.tzinfo or UTC)
            return response.status

    def _diagnose(self, way: Way, error: Exception) -> str:
        if isinstance(error, TimeoutError | ConnectionError | ssl.SSLEOFError):
            then = "is silent" if isinstance(error, TimeoutError) else "cuts it"
            return (
                f"{way.address} takes the connection, but then {then}. "
                "Check the port. If it is right, a firewall on the way may be blocking TLS: ask IT."
            )
        if is_wrong_time(error):  # The clock's step can still say how far off it is.
            timeless = client_tls(self._authority)
            timeless.verify_flags |= _NO_CHECK_TIME
            with contextlib.suppress(*NETWORK_ERRORS):
                in_time(lambda: self._ask(way, timeless))
        if is_wrong_authority(error) or is_wrong_protocol(error):
            with contextlib.suppress(*NETWORK_ERRORS, ValueError, x509.InvalidVersion):
                return _stranger(way, error, in_time(lambda: _issuer(way)))
        return way.explain(error)


def _issuer(way: Way) -> str:
    """Nothing is checked, so nothing is sent beyond the handshake."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(way.open(), server_hostname=way.address.host) as connection:
        certificate = x509.load_der_x509_certificate(connection.getpeercert(binary_form=True) or b"")
    return certificate.issuer.rfc4514_string()[:200]


def _stranger(way: Way, error: Exception, issuer: str) -> str:
    if issuer.startswith("CN=Hanse federation"):
        return (
            f"{way.address} is the coordinator of another federation ('{issuer}'). Check the address, or ask the "
            "coordinator for a new invitation."
        )
    older = " It does not speak TLS 1.3." if is_wrong_protocol(error) else ""
    return (
        f"What answers at {way.address} has a certificate from '{issuer}', not from the invitation's authority.{older} "
        "If the address is right, a proxy, firewall or load balancer ends TLS on the way. Ask the IT that runs it to "
        "pass this address through uninspected."
    )
