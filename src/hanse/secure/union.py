"""The union of the sites' sets as a sum, without showing who holds an item or how many do.

It is an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011). An item, spelled as 32-bit words, is
added to three cells, multiplied by a uniform random weight modulo 2^64. Summed over sites the weight is still
uniform, so the table depends on the union alone. A cell with one item gives it away, and taking that item out
of its other cells uncovers the next.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from hanse.arrays import Array, Integers
from hanse.secure.scales import random_words

MOST_ITEM_BYTES = 127
_CHECK_BYTES = 8
WIDTH = 1 + (1 + MOST_ITEM_BYTES + _CHECK_BYTES) // 4  # The weight, then the length, the item and its check.
PLACES = 3


def table_of(items: Iterable[bytes], rows: int) -> Integers:
    table = np.zeros((PLACES, rows, WIDTH), np.uint64)
    for item in items:
        table[_cells(item, rows)] += _words(item) * random_words(1).view(np.uint64)
    return table.view(np.int64)


def read_union(summed: Integers) -> list[bytes] | None:
    """The items, or None if the table is too crowded and a larger one is needed."""
    table = summed.view(np.uint64).copy()
    rows = table.shape[1]
    items = []
    waiting = [(int(place), int(row)) for place, row in np.argwhere(table[:, :, 0])]
    while waiting:
        cell = table[waiting.pop()].copy()
        item = _only_item(cell)
        if item is not None and item not in items:
            items.append(item)
            cells = _cells(item, rows)
            table[cells] -= cell
            waiting += zip(*cells, strict=True)
    return None if table.any() else sorted(items)


def _words(item: bytes) -> Array:
    check = hashlib.blake2b(item, digest_size=_CHECK_BYTES).digest()
    spelled = bytes([len(item)]) + item.ljust(MOST_ITEM_BYTES, b"\0") + check
    return np.concatenate([[1], np.frombuffer(spelled, "<u4")]).astype(np.uint64)


def _cells(item: bytes, rows: int) -> tuple[list[int], list[int]]:
    digest = hashlib.blake2b(item, digest_size=8 * PLACES, salt=rows.to_bytes(8, "little")).digest()
    return list(range(PLACES)), [int(word) % rows for word in np.frombuffer(digest, "<u8")]


def _only_item(cell: Array) -> bytes | None:
    weight = int(cell[0])
    if not weight:
        return None
    # Only the weight's odd part has an inverse. The words have 32 spare bits for its factors of two.
    twos = (weight & -weight).bit_length() - 1
    inverse = np.uint64(pow(weight >> twos, -1, 1 << 64))
    spelled = ((cell[1:] >> np.uint64(twos)) * inverse).astype("<u4").tobytes()
    item = spelled[1 : 1 + min(spelled[0], MOST_ITEM_BYTES)]
    return item if np.array_equal(_words(item) * cell[:1], cell) else None
