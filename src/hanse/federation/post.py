"""What passes from site to site through the coordinator, who must neither forge nor read it."""

import hmac
import os
from abc import ABC, abstractmethod
from typing import Protocol

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hanse.errors import ProtocolError

_NONCE_BYTES = 12
_PROCESS_SECRET = os.urandom(32)


class Post(Protocol):
    def signed(self, offer: bytes) -> bytes: ...
    def verified(self, site: str, signed: bytes) -> bytes: ...
    def seal(self, recipient: str, letter: bytes) -> bytes: ...
    def unseal(self, sender: str, sealed: bytes) -> bytes: ...


class SealedLetters(ABC):
    """Under a key for each sender and recipient."""

    _site: str

    def seal(self, recipient: str, letter: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + AESGCM(self._key_for(self._site, recipient)).encrypt(nonce, letter, None)

    def unseal(self, sender: str, sealed: bytes) -> bytes:
        try:
            return AESGCM(self._key_for(sender, self._site)).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError) as error:
            raise ProtocolError(f"A letter from site {sender} was altered, or was not sealed with its key.") from error

    @abstractmethod
    def _key_for(self, sender: str, recipient: str) -> bytes: ...


class InOneProcess(SealedLetters):
    """Simulated sites have no identities, so their keys come from a secret that they share."""

    def __init__(self, site: str = "", secret: bytes = _PROCESS_SECRET) -> None:
        self._site, self._secret = site, secret

    def signed(self, offer: bytes) -> bytes:
        return offer

    def verified(self, site: str, signed: bytes) -> bytes:
        return signed

    def _key_for(self, sender: str, recipient: str) -> bytes:
        return hmac.digest(self._secret, msgspec.msgpack.encode(["letter", sender, recipient]), "sha256")
