"""The errors that users read. Anything else that is raised is a bug."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class HanseError(Exception):
    """A failure with a cause that users can act on.

    `cause` may be sent to another party, so it holds no data value. Values, row numbers and the text of
    other libraries' errors go in `evidence`, which is shown only where the error arose, as is `file`.
    """

    exit_status = 1

    def __init__(
        self, cause: str, *, site: str | None = None, file: str | None = None, evidence: str | None = None
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.site = site
        self.file = file
        self.evidence = evidence

    def __reduce__(self) -> tuple[type["HanseError"], tuple[str], dict[str, object]]:
        """So that a worker process can pass it on whole."""
        return type(self), (self.cause,), vars(self)

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.site and f"site {self.site}", self.file]))
        return (f"{place}: " if place else "") + self.cause + (f" ({self.evidence})" if self.evidence else "")


class InputError(HanseError):
    """The study, a file or an argument is wrong."""

    exit_status = 2


class ProtocolError(HanseError):
    """Another party sent something that the protocol does not allow."""


@contextmanager
def located(*, site: str | None = None, file: str | None = None) -> Iterator[None]:
    """Name the site and the file in errors raised by code that does not know them."""
    try:
        yield
    except HanseError as error:
        error.site = error.site or site
        error.file = error.file or file
        raise


def refuse_first(faults: dict[str, bool]) -> None:
    """Each message comes with whether it applies."""
    for message, applies in faults.items():
        if applies:
            raise InputError(message)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known word, or nothing."""
    spellings = {option.casefold(): option for option in known}
    nearest = get_close_matches(word.casefold(), spellings, n=1)
    return f" Did you mean '{spellings[nearest[0]]}'?" if nearest else ""


def listed(words: Iterable[str], most: int = 8) -> str:
    """Words for a message, cut short where they would drown it."""
    quoted = [f"'{word}'" for word in words]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
