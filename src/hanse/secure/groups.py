"""The groups in which sites' blocks are added."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from hanse.arrays import Array

Bytes = bytes | bytearray | memoryview
Signed = Array | Sequence[int]  # An array up to 64 bits a value, Python's integers beyond.


class Group(Protocol):
    """Holds a block of signed integers as one element, so that adding elements adds the integers.

    Every string of `size` bytes is an element, and uniform bytes are a uniform element.
    `add` and `subtract` may reuse their first argument.
    """

    size: int

    def embed(self, values: Signed) -> Any: ...
    def extract(self, element: Any) -> Signed: ...
    def add(self, element: Any, other: Any) -> Any: ...
    def subtract(self, element: Any, other: Any) -> Any: ...
    def zero(self) -> Any: ...
    def to_bytes(self, element: Any) -> Bytes: ...
    def from_bytes(self, data: Bytes) -> Any: ...


class WordRing:
    """Vectors modulo 2^32 or 2^64, which is how machine words wrap."""

    def __init__(self, bits: int, count: int) -> None:
        self._dtype = np.dtype(f"<i{bits // 8}")
        self._count = count
        self.size = count * bits // 8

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
        return np.frombuffer(data, self._dtype)


class WideRing:
    """One integer modulo 2^(bits * count), with a slot for each value."""

    def __init__(self, bits: int, count: int) -> None:
        self._slot = bits // 8
        self._half = 1 << (bits - 1)
        self.size = count * self._slot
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


def ring(bits: int, count: int) -> Group:
    return WordRing(bits, count) if bits <= 64 else WideRing(bits, count)
