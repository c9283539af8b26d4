"""A site's own key and certificate. The key is made here and never leaves."""

import ssl
from datetime import timedelta
from pathlib import Path

from cryptography import x509
from msgspec import Struct

from hanse.errors import InputError
from hanse.files import write_atomically
from hanse.network.identity import certificates
from hanse.network.identity.certificates import PEM, PrivateKey, key_digest, now
from hanse.network.identity.invitation import Invitation, token_digest
from hanse.network.storage import load_json, save_json

RENEW_WITHIN = timedelta(days=120)


class Membership(Struct, frozen=True):
    site: str
    authority: str
    invitation: str = ""  # The digest of the last token that was used.


class CertificateRequest(Struct, frozen=True):
    site: str
    request: bytes
    token: str | None


def membership_in(folder: Path) -> Invitation:
    """The site's name and its federation's authority."""
    membership: Membership | None = load_json(folder / "membership.json", Membership)
    if membership is None:
        raise InputError("This folder holds no site's identity. Give its folder with --identity.", file=str(folder))
    return Invitation(membership.site, [], membership.authority)


class SiteIdentity:
    def __init__(self, folder: Path, invitation: Invitation) -> None:
        self.folder, self.site, self._invitation = folder, invitation.site, invitation
        self.authority = invitation.authority_certificate
        self._membership = load_json(folder / "membership.json", Membership) or Membership(
            self.site, invitation.authority
        )
        if (self._membership.site, self._membership.authority) != (self.site, invitation.authority):
            raise InputError(
                f"This folder holds the identity of site {self._membership.site} in a federation, and the invitation "
                "is for another site or federation. Use another folder.",
                file=str(folder),
            )
        self._certificate_path = folder / "site.crt"
        self.certificate = (
            certificates.read_certificate(self._certificate_path) if self._certificate_path.exists() else None
        )

    @property
    def has_new_invitation(self) -> bool:
        token = self._invitation.token
        return token is not None and token_digest(token) != self._membership.invitation

    @property
    def needs_certificate(self) -> bool:
        return self.certificate is None or self.certificate.not_valid_after_utc - now() < RENEW_WITHIN

    @property
    def key(self) -> PrivateKey:
        assert self.certificate is not None
        key: PrivateKey = certificates.read_key(self._key_path(self.certificate))
        return key

    def request(self, renew: bool) -> CertificateRequest:
        """To renew the certificate of the present key, or else to redeem the invitation with a new key."""
        if renew:
            return CertificateRequest(self.site, certificates.signing_request(self.site, self.key), None)
        token = self._invitation.token
        for pending in self.folder.glob("pending-*.key") if token is None else ():
            # The invitation was redeemed, and its answer lost.
            return CertificateRequest(
                self.site, certificates.signing_request(self.site, certificates.read_key(pending)), None
            )
        if token is None:
            raise InputError(
                "The invitation is for a site that already has its key, and there is none here. Give its folder with "
                "--identity, or ask the coordinator for a new invitation.",
                file=str(self.folder),
            )
        # The same key on every try, since the invitation may have been redeemed though the answer was lost.
        pending = self.folder / f"pending-{token_digest(token)[:16]}.key"
        key = certificates.read_key(pending) if pending.exists() else certificates.new_key(pending)
        return CertificateRequest(self.site, certificates.signing_request(self.site, key), token)

    def accept(self, certificate_bytes: bytes) -> None:
        """In an order that leaves a key with its certificate, wherever a crash falls."""
        certificates.site_key(certificate_bytes, self.site, self.authority)
        certificate = x509.load_der_x509_certificate(certificate_bytes)
        pending = [
            p
            for p in self.folder.glob("pending-*.key")
            if key_digest(certificates.read_key(p)) == key_digest(certificate)
        ]
        if pending:
            write_atomically(self._key_path(certificate), pending[0].read_bytes(), private=True)
        if not self._key_path(certificate).exists():
            raise InputError("The certificate is for a key that was not made here.", file=str(self.folder))
        write_atomically(self._certificate_path, certificate.public_bytes(PEM))
        used = token_digest(self._invitation.token or "") if pending else self._membership.invitation
        self.certificate, self._membership = certificate, Membership(self.site, self._invitation.authority, used)
        save_json(self.folder / "membership.json", self._membership)
        for stale in {*pending, *self.folder.glob("site-*.key")} - {self._key_path(certificate)}:
            stale.unlink()

    def tls(self, anonymous: bool = False) -> ssl.SSLContext:
        context = certificates.client_tls(self.authority)
        if self.certificate is not None and not anonymous:
            try:
                context.load_cert_chain(self._certificate_path, self._key_path(self.certificate))
            except OSError as error:
                raise InputError("The site's key is missing or damaged.", file=str(self.folder)) from error
        return context

    def _key_path(self, certificate: x509.Certificate) -> Path:
        return self.folder / f"site-{key_digest(certificate)[:16]}.key"
