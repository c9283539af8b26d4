"""What a failed connection means, in words for whoever must mend it."""

import http.client
import socket
import ssl

from hanse.network.addresses import Address

_WRONG_NAME = {62, 64}  # OpenSSL's codes for a host name and an IP address that do not match.
_WRONG_TIME = {9, 10}  # Not yet valid, and expired.


def is_lasting(error: Exception) -> bool:
    """Whether trying again cannot help."""
    wrong_protocol = isinstance(error, ssl.SSLError) and "VERSION" in (error.reason or "")
    return isinstance(error, ssl.SSLCertVerificationError) or wrong_protocol or "failed: 407" in str(error)


def explain(error: Exception, address: Address, proxy: Address | None) -> str:
    first_hop = f"the proxy {proxy}" if proxy else str(address)
    match error:
        case ssl.SSLCertVerificationError() if error.verify_code in _WRONG_NAME:
            return (
                f"The coordinator's certificate does not cover the name '{address.host}'. The coordinator must add "
                f"--address {address.host}."
            )
        case ssl.SSLCertVerificationError() if error.verify_code in _WRONG_TIME:
            return (
                "The coordinator's certificate is not valid at this machine's time. "
                "Set this machine's clock, or the coordinator's."
            )
        case ssl.SSLCertVerificationError():
            return (
                f"What answers at {address} is not the coordinator that wrote the invitation. Either it is another "
                "federation's, or a proxy, firewall or load balancer ends TLS on the way. Ask IT to pass this address "
                "through uninspected: both ends must see each other's certificates."
            )
        case ssl.SSLError() if "VERSION" in (error.reason or ""):
            return (
                f"What answers at {address} does not speak TLS 1.3, so it is not a Hanse coordinator. Check the port."
            )
        case socket.gaierror():
            return (
                f"This machine cannot look up the name of {first_hop}. Check its spelling, "
                "or set HTTPS_PROXY if traffic must go through a proxy."
            )
        case ConnectionRefusedError():
            return f"Nothing is listening at {first_hop}. " + (
                "Check HTTPS_PROXY." if proxy else "Is `hanse serve` running there?"
            )
        case TimeoutError():
            return (
                f"There is no answer from {first_hop}. A firewall may be dropping the traffic, "
                "or a proxy may be needed (HTTPS_PROXY)."
            )
        case OSError() if "Tunnel connection failed: 407" in str(error):
            return f"The proxy {proxy} wants a user and password. Set HTTPS_PROXY to http://USER:PASSWORD@{proxy}."
        case OSError() if "Tunnel connection failed" in str(error):
            return f"The proxy {proxy} does not connect to {address} ({error}). Ask IT to allow CONNECT to that port."
        case ConnectionError() | ssl.SSLError() | http.client.HTTPException():
            return f"The connection to {address} was cut."
    return f"There is no route to {first_hop}: {getattr(error, 'strerror', None) or error}."
