"""Pseudo-random bytes, addressed by a sum's number and a block's index: AES-256 in counter mode."""

import struct

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

BLOCK_BYTES = 1 << 18  # Stays in the processor's cache while every mask is added.
_ZEROS = memoryview(bytes(BLOCK_BYTES))
_CIPHER_SLACK = 16  # update_into wants a buffer one cipher block longer than its input.


class Stream:
    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def read(self, number: int, index: int, size: int, buffer: bytearray | None = None) -> memoryview:
        buffer = buffer or scratch(size)
        self._cipher.reset_nonce(struct.pack(">QII", number, index, 0))
        self._cipher.update_into(_ZEROS[:size], buffer)
        return memoryview(buffer)[:size]


def scratch(size: int) -> bytearray:
    """A buffer for `Stream.read`, to use again and again."""
    return bytearray(size + _CIPHER_SLACK)
