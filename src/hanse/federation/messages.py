"""What passes between the coordinator and a site. A sum takes a Question, a SumRequest, and perhaps an Unlock."""

from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

from msgspec import Meta, Struct

from hanse.arrays import Named
from hanse.errors import HanseError
from hanse.federation.holdings import Holdings
from hanse.learning.gradient.job import Work
from hanse.secure.encoding import Fields

T = TypeVar("T")
SumNumber = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Message(Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    def training_round(self) -> int | None:
        """Counts the sums of training. Only they may leave sites out."""
        return None

    def steps_by_site(self) -> dict[str, int]:
        """The batches that it takes to answer."""
        return {}

    @property
    def carries_update(self) -> bool:
        """The answer is the site's change to the model."""
        return False

    def large_reply_bytes(self) -> int:
        """Of a model that the reply holds."""
        return 0


class Question(Message, frozen=True):
    """A site works out its answer and replies only that it is ready. The answer goes into a sum."""

    def fields(self) -> Fields:
        raise NotImplementedError

    def answer(self, site: Holdings) -> Named:
        raise NotImplementedError

    def check(self, site: Holdings) -> None:
        """Refuse what the site's approved study does not imply."""


class Notice(Message, Generic[T], frozen=True):
    """Tells sites something. The coordinator reads any reply, so `plan.disclosure` must list it."""

    is_standing: ClassVar[bool] = False  # It changes the site, so one that restarts must be told again.

    def apply(self, site: Holdings) -> T:
        raise NotImplementedError

    @classmethod
    def reply_type(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


class Ready(Struct, frozen=True):
    offer: bytes  # The site's part in setting up the secure sum, under its signature.
    work: Work | None = None  # If the answer took training.


class SumRequest(Message, frozen=True):
    """For the answer to the latest question, over the sites that made these offers."""

    number: SumNumber
    offers: dict[str, bytes]
    exponents: dict[str, int]
    locked: bool = False
    flags_only: bool = False


class Unlock(Message, frozen=True):
    number: SumNumber


class ForgottenError(HanseError):
    """The site has restarted since the question, so the sum must begin again."""
