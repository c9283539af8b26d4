"""No protection: the coordinator can read each site's blocks."""

from hanse.errors import ProtocolError
from hanse.secure.encoding import Block
from hanse.secure.groups import Group, ring
from hanse.secure.interface import BlockChange, Key, Scheme
from hanse.secure.members import Members


class Unmasked:
    offer = b""

    def __init__(self, site: str, secret: bytes) -> None:
        pass

    def begin(self, number: int, members: Members, locked: bool) -> BlockChange:
        return lambda _, group, element: element

    def key(self, number: int) -> Key:
        raise ProtocolError("An unmasked sum has no key.")


def _group(block: Block) -> Group:
    return ring(block.bits, block.length, block.site_bits)


UNMASKED = Scheme(_group, Unmasked, unlock=None)
