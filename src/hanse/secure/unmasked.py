"""No protection: the coordinator can read each site's blocks."""

from collections.abc import Mapping

from hanse.errors import ProtocolError
from hanse.secure.groups import ring
from hanse.secure.interface import BlockChange, Key, Scheme


class Unmasked:
    offer = b""

    def __init__(self, site: str) -> None:
        pass

    def begin(self, number: int, offers: Mapping[str, bytes], locked: bool) -> BlockChange:
        return lambda _, group, element: element

    def key(self, number: int) -> Key:
        raise ProtocolError("An unmasked sum has no key.")


UNMASKED = Scheme(ring, Unmasked, unlock=None)
