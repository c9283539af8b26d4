"""The federation's certificate authority, and its register of sites. It needs no running coordinator."""

import hmac
import secrets
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from filelock import FileLock
from msgspec import Struct

from hanse.errors import InputError, did_you_mean
from hanse.files import write_atomically
from hanse.network.addresses import Address
from hanse.network.identity import certificates
from hanse.network.identity.certificates import DER, PEM, key_digest, now
from hanse.network.identity.invitation import Invitation, file_name, token_digest
from hanse.network.storage import load_json, save_json

INVITATION_DAYS = 7.0


class Member(Struct):
    token: str | None = None  # The digest of an invitation that is not yet used.
    token_expires: datetime | None = None
    key: str | None = None
    certificate: bytes | None = None
    revoked: bool = False
    retired_keys: list[str] = []

    @property
    def standing(self) -> str:
        if self.key is not None and not self.revoked:
            return "enrolled"
        if self.token_expires is not None:
            return "invited" if now() < self.token_expires else "invitation expired"
        return "revoked"


class Register(Struct):
    addresses: list[str] = []
    members: dict[str, Member] = {}


class NotAdmittedError(InputError):
    pass


class Authority:
    def __init__(self, folder: Path, create: bool = False) -> None:
        self.folder = folder
        key_path, certificate_path = folder / "authority.key", folder / "authority.crt"
        if not certificate_path.exists():
            if not create:
                raise InputError("This folder holds no federation's authority.", file=str(folder))
            key = certificates.read_key(key_path) if key_path.exists() else certificates.new_key(key_path)
            write_atomically(certificate_path, certificates.authority_certificate(key).public_bytes(PEM))
        self._key = certificates.read_key(key_path)
        self.certificate = certificates.read_certificate(certificate_path)
        if not isinstance(self._key, certificates.SigningKey) or key_digest(self._key) != key_digest(self.certificate):
            raise InputError("The authority's key must be the certificate's, and RSA or ECDSA.", file=str(key_path))
        self._path = folder / "register.json"
        self._cached: tuple[object, Register] = None, Register()

    @property
    def register(self) -> Register:
        """As it is on disk, so that a revocation by another process counts at once."""
        stat = self._path.stat() if self._path.exists() else None
        version = stat and (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        if version != self._cached[0]:
            self._cached = version, load_json(self._path, Register) or Register()
        return self._cached[1]

    def set_addresses(self, addresses: Sequence[Address]) -> None:
        with self._changing() as register:
            register.addresses = list(map(str, addresses))

    def invite(self, site: str, folder: Path, days: float = INVITATION_DAYS) -> Path:
        """Any earlier invitation lapses. A key that the site has holds until the new one is used."""
        if not self.register.addresses:
            raise InputError("An invitation needs the coordinator's address. Give it with --address HOST:PORT.")
        token, expires = secrets.token_urlsafe(32), now() + timedelta(days=days)
        with self._changing() as register:
            member = register.members.setdefault(site, Member())
            member.token, member.token_expires = token_digest(token), expires
            # The file comes first, so that a crash never leaves a site invited with nothing to show for it.
            return self._write_invitation(site, folder, token, expires)

    def keep_invited(self, site: str, folder: Path) -> Path | None:
        """Invite a site that needs it, and leave what was already sent valid. A revoked site gets nothing."""
        member, path = self.register.members.get(site), folder / file_name(site)
        if member is None or (member.standing == "invitation expired" and not member.revoked):
            return self.invite(site, folder)
        if member.standing not in ("invited", "enrolled"):
            return None
        earlier: Invitation | None = load_json(path, Invitation)
        if earlier is not None and token_digest(earlier.token or "") == member.token:
            return self._write_invitation(site, folder, earlier.token, earlier.expires)
        # A site that is only invited got its invitation elsewhere, from `invite`.
        return self._write_invitation(site, folder, None, None) if member.standing == "enrolled" else None

    def revoke(self, site: str) -> None:
        with self._changing() as register:
            if site not in register.members:
                raise InputError(f"The federation has no site '{site}'.{did_you_mean(site, register.members)}")
            member = register.members[site]
            member.revoked, member.token, member.token_expires = True, None, None

    def issue(self, site: str, request_bytes: bytes, token: str | None) -> bytes:
        """For an invitation's token, or for the key that the site already has: that renews, and is safe to repeat."""
        request = certificates.checked_request(request_bytes)
        key = key_digest(request)
        with self._changing() as register:
            member = register.members.get(site, Member())
            if key != member.key or member.revoked:
                _redeem(member, token, key, register)
            member.certificate = certificates.site_certificate(site, request, self.certificate, self._key).public_bytes(
                DER
            )
        return member.certificate

    def site_with(self, key: str) -> str:
        for site, member in self.register.members.items():
            if key == member.key and not member.revoked:
                return site
        raise NotAdmittedError("This site's certificate is revoked. Ask the coordinator for a new invitation.")

    def server_tls(self, hosts: Sequence[str]) -> ssl.SSLContext:
        """With a new key and certificate each time, so that the names are always the current ones."""
        key_path, certificate_path = self.folder / "coordinator.key", self.folder / "coordinator.crt"
        with FileLock(self.folder / ".register.lock"):
            key = certificates.new_key(key_path)
            certificate = certificates.coordinator_certificate(key, hosts, self.certificate, self._key)
            write_atomically(certificate_path, certificate.public_bytes(PEM))
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate_path, key_path)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.num_tickets = 0
        context.load_verify_locations(cadata=self.certificate.public_bytes(DER))
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The authority may be below an institution's own.
        context.verify_mode = ssl.CERT_OPTIONAL  # A site that enrols has none yet. Every other route demands one.
        return context

    def _write_invitation(self, site: str, folder: Path, token: str | None, expires: datetime | None) -> Path:
        invitation = Invitation(
            site, self.register.addresses, self.certificate.public_bytes(PEM).decode(), token, expires
        )
        save_json(folder / file_name(site), invitation)
        return folder / file_name(site)

    @contextmanager
    def _changing(self) -> Iterator[Register]:
        with FileLock(self.folder / ".register.lock"):
            register = load_json(self._path, Register) or Register()
            yield register
            save_json(self._path, register)
            self._cached = None, Register()


def _redeem(member: Member, token: str | None, key: str, register: Register) -> None:
    if not (token and member.token and hmac.compare_digest(token_digest(token), member.token)):
        raise NotAdmittedError("The invitation has been used, replaced or revoked. Ask the coordinator for a new one.")
    if member.token_expires is None or now() >= member.token_expires:
        raise NotAdmittedError("The invitation has expired. Ask the coordinator for a new one.")
    if any(key in (other.key, *other.retired_keys) for other in register.members.values()):
        raise NotAdmittedError("This key has been used before. An invitation needs a new one.")
    member.retired_keys += [member.key] if member.key else []
    member.key, member.revoked, member.token, member.token_expires = key, False, None, None
