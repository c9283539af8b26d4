"""A site's model, sealed for other sites so that the coordinator who carries it cannot read it."""

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from hanse.arrays import Integers, Named
from hanse.errors import ProtocolError
from hanse.federation.holdings import Holdings

_NONCE = bytes(12)  # Each key seals one model.


class Parcel(Struct, frozen=True):
    keys: dict[str, bytes]  # The body's key, sealed for each recipient.
    body: Integers  # The ciphertext, as words that travel without a copy.


def pack(site: Holdings, model: Named, recipients: list[str], turn: int) -> Parcel:
    key, plain = AESGCM.generate_key(256), b"".join(model[name].tobytes() for name in sorted(model))
    sealed = AESGCM(key).encrypt(_NONCE, plain + bytes(-len(plain) % 8), turn.to_bytes(8))
    return Parcel({name: site.post.seal(name, key) for name in recipients}, np.frombuffer(sealed, "<i8"))


def unpack(site: Holdings, sender: str, parcel: Parcel, like: Named, turn: int) -> Named | None:
    """None if it is not a model like this one that the sender sealed for this site and turn."""
    try:
        key = site.post.unseal(sender, parcel.keys.get(site.name, b""))
        plain = bytearray(AESGCM(key).decrypt(_NONCE, parcel.body.tobytes(), turn.to_bytes(8)))
        model, start = {}, 0
        for name, own in sorted(like.items()):
            values = np.frombuffer(plain, own.dtype, own.size, start).reshape(own.shape)
            model[name], start = np.where(np.isinf(own), own, values), start + own.nbytes
    except (ProtocolError, InvalidTag, ValueError):
        return None
    return model
