"""The file that the coordinator hands to a site, by a channel that they both trust."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from cryptography import x509
from msgspec import Struct

from hanse.errors import InputError, located
from hanse.network.addresses import Address
from hanse.network.storage import load_json

MOST_INVITATION_BYTES = 100_000


class Invitation(Struct, frozen=True):
    site: str
    addresses: list[str]
    authority: str  # Its certificate. The site trusts no other.
    token: str | None = None  # Good for one key. Absent for a site that has its certificate.
    expires: datetime | None = None

    def addresses_to_try(self, given: Sequence[str]) -> list[Address]:
        """Any that are given stand in for its own, and take its port if they name none."""
        default_port = Address.parse(self.addresses[0]).port
        return [Address.parse(text, default_port) for text in given or self.addresses]

    @property
    def authority_certificate(self) -> x509.Certificate:
        try:
            return x509.load_pem_x509_certificate(self.authority.encode())
        except ValueError as error:
            raise InputError("The authority's certificate in the invitation is damaged.") from error


def read_invitation(path: Path) -> Invitation:
    with located(file=str(path)):
        if not path.is_file() or path.stat().st_size > MOST_INVITATION_BYTES:
            raise InputError("There is no invitation here. The coordinator's are in its folder 'invitations'.")
        invitation: Invitation = load_json(path, Invitation)
        if not (invitation.authority_certificate and [Address.parse(text) for text in invitation.addresses]):
            raise InputError("The invitation names no address.")
        return invitation


def file_name(site: str) -> str:
    """Never a path, whatever the site is called."""
    safe = "".join(letter if letter.isalnum() or letter in "-_ " else quote(letter, safe="") for letter in site)
    return f"{safe if len(safe.encode()) < 200 else token_digest(site)[:32]}.invite"


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
