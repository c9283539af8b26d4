"""The sites in one sum, and which pairs of them share masks.

Among many sites, each masks with only the h before it and the h after it on a random circle (Bell et al., 2020). The
sum of the honest sites stays all that can be learned unless two runs of h colluding sites cut the circle. If a third
of the sum's K sites collude, chosen before the circle is drawn, the chance of that is below K² / 3^(2h), and h makes
it 2^-40. A new circle is drawn whenever the members or their keys change, and the chances add up.
"""

import hashlib
import math
from collections.abc import Callable, Mapping
from functools import cached_property

import msgspec

MOST_SITES_FULLY_CONNECTED = 64
COLLUDING_SHARE, SECURITY_BITS = 1 / 3, 40


def reach(site_count: int) -> int:
    """The neighbours on each side."""
    return math.ceil((SECURITY_BITS + 2 * math.log2(site_count)) / (-2 * math.log2(COLLUDING_SHARE)))


class Members:
    def __init__(self, offers: Mapping[str, bytes], verified: Callable[[str, bytes], bytes] = lambda _, offer: offer):
        self.names = sorted(offers)
        self._offers, self._verified = offers, verified

    def offer_of(self, site: str) -> bytes | None:
        return self._verified(site, self._offers[site]) if site in self._offers else None

    def neighbours(self, site: str) -> list[str]:
        count = len(self.names)
        if count <= MOST_SITES_FULLY_CONNECTED:
            return [other for other in self.names if other != site]
        place, side = self._places[site], reach(count)
        return [self._circle[(place + step) % count] for step in range(-side, side + 1) if step]

    @cached_property
    def _circle(self) -> list[str]:
        """Drawn from all the members' fresh keys, so no party that follows the protocol chooses it."""
        coin = hashlib.sha256(msgspec.msgpack.encode(dict(self._offers), order="sorted")).digest()
        return sorted(self.names, key=lambda site: hashlib.sha256(coin + site.encode()).digest())

    @cached_property
    def _places(self) -> dict[str, int]:
        return {site: place for place, site in enumerate(self._circle)}
