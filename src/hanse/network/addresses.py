"""Hosts and ports as users type them."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from hanse.errors import InputError


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> "Address":
        bare = text.strip().removeprefix("https://").removesuffix("/")
        is_bare_ipv6 = bare.count(":") > 1 and "[" not in bare
        try:
            parts = urlsplit(f"//[{bare}]" if is_bare_ipv6 else f"//{bare}")
            host, port = parts.hostname, default_port if parts.port is None else parts.port
            if host and port is not None and not re.search(r"[\s/?#@,;]", bare):
                return cls(host.encode("idna").decode(), port)
        except ValueError:
            pass
        raise InputError(f"Write the address '{text}' as HOST:PORT, such as fl.example.org:8443 or [::1]:8443.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
