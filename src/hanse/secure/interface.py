"""The one way in which sites' numbers reach the federation: a scheme seals blocks, a collector adds them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct

from hanse.errors import ProtocolError
from hanse.secure.encoding import Answer, Block, Encoded, Layout, Opened
from hanse.secure.groups import Bytes, Group
from hanse.secure.members import Members

# Seals or unseals a block, given its index, its group and its element.
BlockChange = Callable[[int, Group, Any], Any]


class Key(Struct, frozen=True):
    """One site's part in unlocking a sum."""

    own: bytes
    others: dict[str, bytes]  # Enough to stand in for one site that has gone silent.


class Sealer(Protocol):
    """One site's side of a scheme. Its secrets live in memory only, and a restarted site makes new ones."""

    @property
    def offer(self) -> bytes:
        """What the other sites need from this one, such as a public key."""

    def begin(self, number: int, members: Members, locked: bool) -> BlockChange:
        """Start a sum. A locked one stays shut until its members' keys come."""

    def key(self, number: int) -> Key: ...


@dataclass(frozen=True)
class Scheme:
    group: Callable[[Block], Group]
    sealer: Callable[[str, bytes], Sealer]  # For the site of this name, from 32 secret random bytes.
    # From a sum's number, sites and keys. Gives None if too many keys are missing. Absent if nothing is hidden.
    unlock: Callable[[int, Members, Mapping[str, Key]], BlockChange | None] | None

    @property
    def hides_single_sites(self) -> bool:
        return self.unlock is not None

    def groups(self, layout: Layout) -> list[Group]:
        return [self.group(block) for block in layout.blocks]


class Sealed:
    """One site's message. A block is made when it is wanted, and is the same bytes each time."""

    def __init__(self, scheme: Scheme, layout: Layout, answer: Answer, seal: BlockChange) -> None:
        self._groups, self._encoded, self._seal = scheme.groups(layout), Encoded(layout, answer), seal

    def __iter__(self) -> Iterator[Bytes]:
        return self.blocks_from(0)

    def size_from(self, start: int) -> int:
        return sum(group.size for group in self._groups[start:])

    def blocks_from(self, start: int) -> Iterator[Bytes]:
        for index in range(start, len(self._groups)):
            group = self._groups[index]
            yield group.to_bytes(self._seal(index, group, group.embed(self._encoded.block(index))))


@dataclass(frozen=True)
class Subtotal:
    """A collector's contents, to be merged into another's."""

    sums: list[Any]
    received: dict[str, int]


class Collector:
    """Adds blocks as they come, in any order of sites, and holds one sum's worth of memory."""

    def __init__(self, scheme: Scheme, layout: Layout, sites: Sequence[str]) -> None:
        self._layout = layout
        self._groups = scheme.groups(layout)
        self._sums = [group.zero() for group in self._groups]
        self.sizes = [group.size for group in self._groups]
        self.received = dict.fromkeys(sites, 0)  # Blocks.

    def add(self, site: str, index: int, block: Bytes) -> None:
        """A block that came before is passed over, so it is safe to send one again."""
        if not index <= self.received.get(site, -1) or self.sizes[index : index + 1] != [len(block)]:
            raise ProtocolError("It sent a block that does not belong to this sum.", site=site)
        if index == self.received[site]:
            group = self._groups[index]
            self._sums[index] = group.add(self._sums[index], group.from_bytes(block))
            self.received[site] += 1

    def add_for(self, sites: Sequence[str], blocks: Iterable[Bytes]) -> None:
        """A whole message, which may be several sites' added together."""
        for index, block in enumerate(blocks):
            self.add(sites[0], index, block)
        self.received.update(dict.fromkeys(sites[1:], len(self.sizes)))

    @property
    def subtotal(self) -> Subtotal:
        return Subtotal(self._sums, self.received)

    def merge(self, other: Subtotal) -> None:
        self._sums[:] = [
            group.add(own, more) for group, own, more in zip(self._groups, self._sums, other.sums, strict=True)
        ]
        self.received.update({site: blocks for site, blocks in other.received.items() if blocks})

    def open(self, unlock: BlockChange | None = None) -> Opened:
        for site, received in self.received.items():
            if received < len(self._groups):
                raise ProtocolError("Its part of the sum is incomplete.", site=site)

        def opened(index: int) -> Any:
            group, total = self._groups[index], self._sums[index]
            self._sums[index] = None  # So that the integers are freed as the floats are filled.
            return group.extract(total if unlock is None else unlock(index, group, total))

        return self._layout.decode(map(opened, range(len(self._groups))))
