"""Pairwise masks: two sites share a key stream, which one adds and the other subtracts.

Keys come from X25519 and are new for each run. The stream is AES-256 in counter mode, started afresh for
each sum and block, so a mask covers one payload.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hanse.errors import ProtocolError
from hanse.secure.encoding import BLOCK_BYTES
from hanse.secure.groups import Bytes, Group, ring
from hanse.secure.interface import Scheme

_ZEROS = memoryview(bytes(BLOCK_BYTES))
_CIPHER_SLACK = 16  # update_into wants a buffer one cipher block longer than its input.


class PairwiseMasks:
    def __init__(self, site: str) -> None:
        self._site = site
        self._key = X25519PrivateKey.generate()
        self._offers: Mapping[str, bytes] = {}
        self._streams: dict[str, CipherContext] = {}
        self._last_number = -1

    @property
    def offer(self) -> bytes:
        return self._key.public_key().public_bytes_raw()

    def agree(self, offers: Mapping[str, bytes]) -> None:
        if self._offers or offers.get(self._site) != self.offer:
            raise ProtocolError("The list of keys came twice, or does not hold this site's key.")
        self._offers = offers

    def begin(self, number: int, sites: Sequence[str]) -> Callable[[int, Group, Any], Bytes]:
        if number <= self._last_number:
            raise ProtocolError("A sum's number came twice, which would put one mask on two payloads.")
        members = set(sites)
        if self._site not in members or len(members) != len(sites) or not members <= self._offers.keys():
            raise ProtocolError("A sum's sites are not distinct members of the study, this one among them.")
        if len(members) < 2:
            raise ProtocolError("A sum over one site cannot be masked.")
        self._last_number = number
        partners = [(self._site < other, self._stream(other)) for other in sites if other != self._site]

        def seal(index: int, group: Group, element: Any) -> Bytes:
            nonce = struct.pack(">QII", number, index, 0)
            zeros, buffer = _ZEROS[: group.size], bytearray(group.size + _CIPHER_SLACK)
            mask = memoryview(buffer)[: group.size]
            for adds, stream in partners:
                stream.reset_nonce(nonce)
                stream.update_into(zeros, buffer)
                element = (group.add if adds else group.subtract)(element, group.from_bytes(mask))
            return group.to_bytes(element)

        return seal

    def _stream(self, other: str) -> CipherContext:
        if other not in self._streams:
            try:
                secret = self._key.exchange(X25519PublicKey.from_public_bytes(self._offers[other]))
            except ValueError as error:
                raise ProtocolError("Its masking key is not valid.", site=other) from error
            pair = sorted((site, self._offers[site]) for site in (self._site, other))
            purpose = msgspec.msgpack.encode(["hanse pairwise mask", pair])
            key = HKDF(hashes.SHA256(), length=32, salt=None, info=purpose).derive(secret)
            self._streams[other] = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        return self._streams[other]


MASKED = Scheme(ring, PairwiseMasks, hides_single_sites=True)
