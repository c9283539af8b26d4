"""What a study says about how to read a file."""

from dataclasses import dataclass
from typing import Literal

Mark = Literal[".", ","]


@dataclass(frozen=True)
class Reading:
    expect: tuple[str, ...] = ()  # names that the header should hold, which find its row and its sheet
    columns: tuple[str, ...] = ()  # names for a file with no header
    sheet: str | None = None
    decimal: Mark | None = None  # settles only what the file leaves ambiguous
    encoding: str | None = None
