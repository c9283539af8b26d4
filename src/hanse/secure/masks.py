"""Pairwise masks: two sites share a key stream, which one adds and the other subtracts.

Keys come from X25519. A stream starts afresh for each sum and block, so a mask covers one payload.

If a site drops out, the sum is tried again without it. Should its first message then arrive late, the two sums
would differ by just that site. So where sites may drop out, each also adds a mask of its own, a lock, and gives
up its key only for the attempt that is complete. A lock's key is the hash of one token from each of the site's
pairs, so its neighbours together can stand in for one that falls silent at that moment.
"""

import hashlib
import hmac
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hanse.errors import ProtocolError
from hanse.secure.encoding import Block
from hanse.secure.groups import Group, ring
from hanse.secure.interface import BlockChange, Key, Scheme
from hanse.secure.members import MOST_SITES_FULLY_CONNECTED, Members
from hanse.secure.streams import Stream, scratch

KEY_BYTES = 32
MOST_SITES_WITH_READY_CIPHERS = 2000


class _Pair(NamedTuple):
    offer: bytes
    keys: bytes  # For the mask, then for tokens.
    ready_stream: Stream | None

    @property
    def stream(self) -> Stream:
        return self.ready_stream or Stream(self.keys[:KEY_BYTES])

    def token(self, number: int, owner: str) -> bytes:
        return hmac.digest(self.keys[KEY_BYTES:], number.to_bytes(8) + owner.encode(), "sha256")


class PairwiseMasks:
    def __init__(self, site: str, secret: bytes) -> None:
        self._site = site
        self._secret = X25519PrivateKey.from_private_bytes(secret)
        self.offer = self._secret.public_key().public_bytes_raw()
        self._pairs: dict[str, _Pair] = {}
        self._last_number = -1
        self._key: Key | None = None

    def begin(self, number: int, members: Members, locked: bool) -> BlockChange:
        if number <= self._last_number:
            raise ProtocolError("A sum's number came twice, which would put one mask on two payloads.")
        if members.offer_of(self._site) != self.offer or len(members.names) < 2:
            raise ProtocolError("A masked sum needs this site's key and at least one other.")
        few = len(members.names) <= MOST_SITES_WITH_READY_CIPHERS
        pairs = {
            other: self._pair(other, members.offer_of(other) or b"", few) for other in members.neighbours(self._site)
        }
        # Sampled rounds keep meeting new neighbours, and memory must not grow with them.
        self._pairs = pairs if len(self._pairs) > max(MOST_SITES_FULLY_CONNECTED, len(pairs)) else self._pairs
        masks = [(self._site < other, pair.stream) for other, pair in pairs.items()]
        self._last_number, self._key = number, None
        if locked:
            own = _lock_key(pair.token(number, self._site) for pair in pairs.values())
            self._key = Key(own, {other: pair.token(number, other) for other, pair in pairs.items()})
            masks.append((True, Stream(own)))
        return _applying(number, masks)

    def key(self, number: int) -> Key:
        if number != self._last_number or self._key is None:
            raise ProtocolError("Only the latest attempt at a sum may be unlocked.")
        return self._key

    def _pair(self, other: str, offer: bytes, is_among_few: bool) -> _Pair:
        if other not in self._pairs or self._pairs[other].offer != offer:
            try:
                secret = self._secret.exchange(X25519PublicKey.from_public_bytes(offer))
            except ValueError as error:
                raise ProtocolError(f"The masking key of site {other} is not valid.") from error
            purpose = msgspec.msgpack.encode(["hanse masks", sorted([(self._site, self.offer), (other, offer)])])
            keys = HKDF(hashes.SHA256(), length=2 * KEY_BYTES, salt=None, info=purpose).derive(secret)
            # A ready cipher takes over a kilobyte, too much for every pair in a simulation of thousands of sites.
            self._pairs[other] = _Pair(offer, keys, Stream(keys[:KEY_BYTES]) if is_among_few else None)
        return self._pairs[other]


def _unlock(number: int, members: Members, keys: Mapping[str, Key]) -> BlockChange | None:
    sound = {
        site: key
        for site, key in keys.items()
        if len(key.own) == KEY_BYTES and key.others.keys() == set(members.neighbours(site))
    }
    silent = {site: members.neighbours(site) for site in members.names if site not in sound}
    if not all(other in sound for neighbours in silent.values() for other in neighbours):
        return None
    locks = [key.own for key in sound.values()]
    locks += [_lock_key(sound[other].others[site] for other in neighbours) for site, neighbours in silent.items()]
    return _applying(number, [(False, Stream(lock)) for lock in locks])


def _lock_key(tokens: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(sorted(tokens))).digest()


def _applying(number: int, masks: Sequence[tuple[bool, Stream]]) -> BlockChange:
    """Each mask comes with whether to add it, or else subtract it."""

    def apply(index: int, group: Group, element: Any) -> Any:
        buffer = scratch(group.random_size)
        for adds, stream in masks:
            mask = group.from_random(stream.read(number, index, group.random_size, buffer))
            element = group.add(element, mask) if adds else group.subtract(element, mask)
        return element

    return apply


def _group(block: Block) -> Group:
    """A mask must cover the bits that the sum needs, not just a site's."""
    return ring(block.bits, block.length)


MASKED = Scheme(_group, PairwiseMasks, _unlock)
