"""The groups in which sites' blocks are added."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from hanse.arrays import Array

Bytes = bytes | bytearray | memoryview
Signed = Array | Sequence[int]  # An array up to 64 bits a value, Python's integers beyond.


class Group(Protocol):
    """Holds a block of signed integers as one element, so that adding elements adds the integers.

    Every string of `size` bytes is an element, and `random_size` uniform bytes give a uniform one.
    `add` and `subtract` may reuse their first argument.
    """

    size: int
    random_size: int

    def embed(self, values: Signed) -> Any: ...
    def extract(self, element: Any) -> Signed: ...
    def add(self, element: Any, other: Any) -> Any: ...
    def subtract(self, element: Any, other: Any) -> Any: ...
    def zero(self) -> Any: ...
    def to_bytes(self, element: Any) -> Bytes: ...
    def from_bytes(self, data: Bytes) -> Any: ...
    def from_random(self, data: Bytes) -> Any: ...


class WordRing:
    """Vectors modulo 2^32 or 2^64, which is how machine words wrap."""

    def __init__(self, bits: int, count: int) -> None:
        self._dtype = np.dtype(f"<i{bits // 8}")
        self._count = count
        self.size = self.random_size = count * bits // 8

    def embed(self, values: Signed) -> Array:
        return np.asarray(values, self._dtype)

    def extract(self, element: Array) -> Array:
        return element

    def add(self, element: Array, other: Array) -> Array:
        element += other
        return element

    def subtract(self, element: Array, other: Array) -> Array:
        element -= other
        return element

    def zero(self) -> Array:
        return np.zeros(self._count, self._dtype)

    def to_bytes(self, element: Array) -> Bytes:
        return element.data.cast("B")

    def from_bytes(self, data: Bytes) -> Array:
        return self.from_random(data)

    def from_random(self, data: Bytes) -> Array:
        return np.frombuffer(data, self._dtype)


class NarrowRing(WordRing):
    """Vectors modulo 2^bits for any bits, held in the next larger word. Only the low `sent_bits` travel."""

    def __init__(self, bits: int, count: int, sent_bits: int) -> None:
        super().__init__(word_bits(bits), count)
        self._bits, self._sent_bits = bits, sent_bits
        self._whole_bytes, self._more_bits = divmod(sent_bits, 8)
        self.size = self._whole_bytes * count + self._more_bits * -(-count // 8)

    def extract(self, element: Array) -> Array:
        return _with_sign(element, self._bits)

    def to_bytes(self, element: Array) -> Bytes:
        """The first byte of every value, then the second, and then likewise each bit that is left."""
        planes = element.view(np.uint8).reshape(self._count, -1).T[: self._whole_bytes + 1].copy()
        bits = [np.packbits(planes[-1] & np.uint8(1 << bit)) for bit in range(self._more_bits)]
        return b"".join(plane.data for plane in (*planes[: self._whole_bytes], *bits))

    def from_bytes(self, data: Bytes) -> Array:
        whole, bits = np.split(np.frombuffer(data, np.uint8), [self._whole_bytes * self._count])
        planes = list(whole.reshape(self._whole_bytes, -1))
        if self._more_bits:
            unpacked = np.unpackbits(bits.reshape(self._more_bits, -1), axis=1, count=self._count)
            planes.append(np.bitwise_or.reduce([plane * np.uint8(1 << bit) for bit, plane in enumerate(unpacked)]))
        element = self.zero()
        for place, plane in enumerate(planes):
            element |= plane.astype(self._dtype) << 8 * place
        return _with_sign(element, self._sent_bits)


def _with_sign(words: Array, bits: int) -> Array:
    """The numbers that the low bits stand for."""
    spare = 8 * words.itemsize - bits
    signed: Array = words << spare >> spare
    return signed


class WideRing:
    """One integer modulo 2^(bits * count), with a slot for each value."""

    def __init__(self, bits: int, count: int) -> None:
        self._slot = bits // 8
        self._half = 1 << (bits - 1)
        self.size = self.random_size = count * self._slot
        # Lifting every slot by half its range lets negative values pack without borrowing from a neighbour.
        self._lift = self.from_bytes(self._half.to_bytes(self._slot, "little") * count)

    def embed(self, values: Signed) -> int:
        slots = ((int(value) + self._half).to_bytes(self._slot, "little") for value in values)
        return self.from_bytes(b"".join(slots)) - self._lift

    def extract(self, element: int) -> list[int]:
        data = self.to_bytes(element + self._lift)
        starts = range(0, self.size, self._slot)
        return [self.from_bytes(data[start : start + self._slot]) - self._half for start in starts]

    def add(self, element: int, other: int) -> int:
        return element + other

    def subtract(self, element: int, other: int) -> int:
        return element - other

    def zero(self) -> int:
        return 0

    def to_bytes(self, element: int) -> Bytes:
        return (element & ((1 << 8 * self.size) - 1)).to_bytes(self.size, "little")

    def from_bytes(self, data: Bytes) -> int:
        return int.from_bytes(data, "little")

    from_random = from_bytes


def word_bits(bits: int) -> int:
    return next((word for word in (16, 32, 64) if bits <= word), bits)


def ring(bits: int, count: int, sent_bits: int | None = None) -> Group:
    if bits > 64:
        return WideRing(bits, count)
    sent_bits = sent_bits or bits
    return WordRing(bits, count) if sent_bits == word_bits(bits) else NarrowRing(bits, count, sent_bits)
