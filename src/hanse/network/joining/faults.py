"""What a failed connection means, in words for whoever must mend it."""

import http.client
import re
import socket
import ssl

from hanse.network.addresses import Address

_WRONG_NAME = {62, 64}  # OpenSSL's codes for a host name and an IP address that do not match.
_WRONG_TIME = {9, 10}  # Not yet valid, and expired.


def is_lasting(error: Exception) -> bool:
    """Whether trying again cannot help."""
    return isinstance(error, ssl.SSLCertVerificationError) or is_wrong_protocol(error) or _proxy_status(error) == 407


def is_wrong_protocol(error: Exception) -> bool:
    return isinstance(error, ssl.SSLError) and "VERSION" in (getattr(error, "reason", None) or "")


def is_wrong_time(error: Exception) -> bool:
    return isinstance(error, ssl.SSLCertVerificationError) and error.verify_code in _WRONG_TIME


def is_wrong_authority(error: Exception) -> bool:
    return isinstance(error, ssl.SSLCertVerificationError) and error.verify_code not in _WRONG_NAME | _WRONG_TIME


def explain(error: Exception, address: Address, proxy: Address | None) -> str:
    first_hop = f"the proxy {proxy}" if proxy else str(address)
    if proxy and (status := _proxy_status(error)):
        return _explain_proxy(status, address, proxy)
    match error:
        case ssl.SSLCertVerificationError() if error.verify_code in _WRONG_NAME:
            return (
                f"The coordinator's certificate does not cover the name '{address.host}'. The coordinator must add "
                f"--address {address.host}."
            )
        case ssl.SSLCertVerificationError() if is_wrong_time(error):
            return (
                "The coordinator's certificate is not valid at this machine's time. Set this machine's clock, or the "
                "coordinator's."
            )
        case ssl.SSLCertVerificationError():
            return (
                f"What answers at {address} is not the coordinator that wrote the invitation. Either it is another "
                "federation's, or a proxy, firewall or load balancer ends TLS on the way. Ask IT to pass this address "
                "through uninspected: both ends must see each other's certificates."
            )
        case ssl.SSLError() if is_wrong_protocol(error):
            return (
                f"What answers at {address} does not speak TLS 1.3, so it is not a Hanse coordinator. Check the port."
            )
        case socket.gaierror():
            other_cause = " in HTTPS_PROXY" if proxy else ", or set HTTPS_PROXY if traffic must go through a proxy"
            return f"This machine cannot look up the name of {first_hop}. Check its spelling{other_cause}."
        case ConnectionRefusedError():
            advice = "Check HTTPS_PROXY." if proxy else "Is `hanse serve` running there?"
            return f"Nothing is listening at {first_hop}. {advice}"
        case TimeoutError():
            other_cause = "the proxy may not reach the coordinator" if proxy else "a proxy may be needed (HTTPS_PROXY)"
            return f"There is no answer from {first_hop}. A firewall may be dropping the traffic, or {other_cause}."
        case ConnectionError() | ssl.SSLError() | http.client.HTTPException():
            return f"The connection to {address} was cut."
    return f"There is no route to {first_hop}: {getattr(error, 'strerror', None) or error}."


def _proxy_status(error: Exception) -> int | None:
    """Only the number, since a proxy's own words may repeat the password."""
    found = re.match(r"Tunnel connection failed: (\d+)", str(error))
    return int(found[1]) if found else None


def _explain_proxy(status: int, address: Address, proxy: Address) -> str:
    if status == 407:
        return (
            f"The proxy {proxy} wants a user and password, and got none that it accepts. Set HTTPS_PROXY to "
            f"http://USER:PASSWORD@{proxy}."
        )
    if status >= 500:
        return (
            f"The proxy {proxy} does not connect to {address} (status {status}): it cannot find or reach it. Check "
            "that `hanse serve` is running there, and that the coordinator's firewall lets the proxy in."
        )
    return f"The proxy {proxy} does not connect to {address} (status {status}). Ask IT to allow CONNECT to that port."
