"""No protection: the coordinator can read each site's blocks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hanse.secure.groups import Bytes, Group, ring
from hanse.secure.interface import Scheme


class Unmasked:
    offer = b""

    def __init__(self, site: str) -> None:
        pass

    def agree(self, offers: Mapping[str, bytes]) -> None:
        pass

    def begin(self, number: int, sites: Sequence[str]) -> Callable[[int, Group, Any], Bytes]:
        return lambda _, group, element: group.to_bytes(element)


UNMASKED = Scheme(ring, Unmasked, hides_single_sites=False)
