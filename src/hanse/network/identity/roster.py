"""The sites' public keys as one site has accepted them, and what it can do with them."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hanse.errors import ProtocolError
from hanse.federation.post import SealedLetters
from hanse.names import in_groups
from hanse.network.identity import certificates
from hanse.network.identity.certificates import PrivateKey

SIGNATURE = ec.ECDSA(hashes.SHA256())


def key_digests(certificates_by_site: Mapping[str, bytes]) -> dict[str, str]:
    return {
        site: certificates.key_digest(x509.load_der_x509_certificate(data))
        for site, data in certificates_by_site.items()
    }


def roster_fingerprint(digests: Mapping[str, str]) -> str:
    """Of the keys, not the certificates, so that a renewal does not change it."""
    return in_groups(hashlib.sha256(msgspec.json.encode(digests, order="sorted")).hexdigest()[:32])


class Correspondence(SealedLetters):
    """Signs and seals what one site sends to others through the coordinator. All of it is bound to one run."""

    def __init__(self, site: str, key: PrivateKey, run: str, study_fingerprint: str) -> None:
        self._site, self._key, self._run, self._study = site, key, run, study_fingerprint
        self.keys: Mapping[str, ec.EllipticCurvePublicKey] = {}

    def signed(self, offer: bytes) -> bytes:
        return msgspec.msgpack.encode([offer, self._key.sign(self._statement(self._site, offer), SIGNATURE)])

    def verified(self, site: str, signed: bytes) -> bytes:
        try:
            offer, signature = msgspec.msgpack.decode(signed, type=tuple[bytes, bytes])
            _verify(self.keys[site].public_numbers(), signature, self._statement(site, offer))
        except (KeyError, InvalidSignature, msgspec.DecodeError) as error:
            raise ProtocolError(f"Site {site} has not signed its masking key for this run and study.") from error
        return offer

    def _statement(self, site: str, offer: bytes) -> bytes:
        return msgspec.msgpack.encode(["hanse offer", self._run, self._study, site, offer])

    def _key_for(self, sender: str, recipient: str) -> bytes:
        secret = self._key.exchange(ec.ECDH(), self.keys[recipient if sender == self._site else sender])
        purpose = msgspec.msgpack.encode(["hanse letter", self._run, sender, recipient])
        return HKDF(hashes.SHA256(), length=32, salt=None, info=purpose).derive(secret)


@lru_cache(maxsize=4096)
def _verify(key: ec.EllipticCurvePublicNumbers, signature: bytes, statement: bytes) -> None:
    """Cached, since the same offers come with every sum."""
    key.public_key().verify(signature, statement, SIGNATURE)
