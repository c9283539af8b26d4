"""The one way in which sites' numbers reach the federation: a scheme seals blocks, a collector adds them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from hanse.arrays import Named
from hanse.errors import ProtocolError
from hanse.secure.encoding import Layout, Opened
from hanse.secure.groups import Bytes, Group


class Sealer(Protocol):
    """One site's side of a scheme, for one run."""

    @property
    def offer(self) -> bytes:
        """What the other sites need from this one, such as a public key."""

    def agree(self, offers: Mapping[str, bytes]) -> None: ...

    def begin(self, number: int, sites: Sequence[str]) -> Callable[[int, Group, Any], Bytes]:
        """Start sum `number`. The function returned seals each block, given its index, group and element."""


@dataclass(frozen=True)
class Scheme:
    group: Callable[[int, int], Group]  # For a block of so many bits a value, and so many values.
    sealer: Callable[[str], Sealer]  # For the site of this name.
    hides_single_sites: bool

    def groups(self, layout: Layout) -> list[Group]:
        return [self.group(block.bits, block.length) for block in layout.blocks]

    def seal(
        self, sealer: Sealer, number: int, sites: Sequence[str], layout: Layout, payload: Named
    ) -> Iterator[Bytes]:
        blocks = zip(self.groups(layout), layout.encode(payload), strict=True)
        seal_block = sealer.begin(number, sites)
        return (seal_block(index, group, group.embed(values)) for index, (group, values) in enumerate(blocks))


class Collector:
    """Adds blocks as they come, in any order of sites, and holds one sum's worth of memory."""

    def __init__(self, scheme: Scheme, layout: Layout, sites: Sequence[str]) -> None:
        self._layout = layout
        self._groups = scheme.groups(layout)
        self._sums = [group.zero() for group in self._groups]
        self._received = dict.fromkeys(sites, 0)

    def add(self, site: str, block: Bytes) -> None:
        """Add a site's next block."""
        index = self._received.get(site, len(self._groups))
        if index >= len(self._groups) or len(block) != self._groups[index].size:
            raise ProtocolError("It sent a block that does not belong to this sum.", site=site)
        group = self._groups[index]
        self._sums[index] = group.add(self._sums[index], group.from_bytes(block))
        self._received[site] += 1

    def open(self) -> Opened:
        for site, received in self._received.items():
            if received < len(self._groups):
                raise ProtocolError("Its part of the sum is incomplete.", site=site)
        return self._layout.decode(group.extract(total) for group, total in zip(self._groups, self._sums, strict=True))
