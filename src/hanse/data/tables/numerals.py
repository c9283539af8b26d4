"""Numbers from text, whichever decimal mark it uses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hanse.arrays import Floats
from hanse.data.tables.reading import Mark
from hanse.data.tables.spellings import AMBIGUOUS, NUMBER, PLAIN_CHARACTERS

_SAMPLE_CELLS = 20_000
_HAS_MARK = "[.,\uff0c\uff0e]"
_CELL = pl.first()
_FITS = {mark: _CELL.str.contains(f"^{pattern}$") for mark, pattern in NUMBER.items()}
# Typed cells are written with an exponent, and say nothing of how the text beside them was typed.
_TELLING = ~_CELL.str.contains(AMBIGUOUS) & ~_CELL.str.ends_with("e0")


@dataclass
class DecimalMarks:
    """What a whole file says about its decimal mark."""

    columns: list[pl.Series]
    stated: Mark | None
    comma_separated: bool

    @cached_property
    def shown(self) -> Mark | None:
        """The mark that cells from all over the file show."""
        texts = [column for column in self.columns if column.dtype == pl.String]
        if not texts:
            return None
        step = 1 + sum(map(len, texts)) // _SAMPLE_CELLS
        rows = pl.Series(np.arange(0, len(texts[0]), step, dtype=np.uint32))
        sample = [cell for text in texts for cell in text[rows].to_list()]
        return _clear_winner(_votes(plain(pl.Series(sample, dtype=pl.String))))

    def of_column(self, cells: pl.Series) -> Mark | None:
        """The mark that settles cells such as 1,234 among these plain cells."""
        votes = _votes(cells)
        if any(votes.values()):
            return _clear_winner(votes) or self.stated
        if self.comma_separated and not cells.str.contains(",", literal=True).any():
            # Commas elsewhere in such a file may be lists of codes, so they do not overrule its points.
            return self.stated if self.shown == "," else "."
        return self.shown or self.stated


def plain(cells: pl.Series) -> pl.Series:
    """Cells in lower case, with ordinary digits, signs and spaces."""
    if cells.str.contains(r"[^\x00-\x7f]").any():
        cells = cells.str.replace_many(PLAIN_CHARACTERS)
    return cells.to_frame().select(_CELL.str.strip_chars().str.to_lowercase()).to_series()


def standard_numerals(cells: pl.Series, mark: Mark | None) -> pl.Series:
    """Plain cells spelled as Python spells numbers. Null where they are no number, or an ambiguous one."""
    readings = {
        ".": _CELL.str.replace_all("[, ']", ""),
        ",": _CELL.str.replace_all("[. ']", "").str.replace(",", ".", literal=True),
    }
    numerals = (
        pl.when(_CELL.str.contains(AMBIGUOUS))
        .then(readings[mark] if mark else None)
        .when(_FITS["."])
        .then(readings["."])
        .when(_FITS[","])
        .then(readings[","])
    )
    return cells.to_frame().select(numerals).to_series()


def read_numbers(cells: pl.Series, marks: DecimalMarks) -> tuple[Floats, Mark | None]:
    """The numbers in a text column, NaN elsewhere, and the mark that they were read with."""
    cast = _quick_cast(cells, marks.shown)
    if cast.null_count() == cells.null_count():
        return cast.to_numpy(), marks.shown
    rows = (cast.is_null() & cells.is_not_null()).arg_true()
    rows = rows.filter(cells.gather(rows).str.contains(r"\d"))
    if rows.is_empty():
        return cast.to_numpy(), marks.shown
    mark = marks.shown
    if cells.gather(rows).str.contains(_HAS_MARK).any():
        marked = cells.str.contains(_HAS_MARK).arg_true()
        mark = marks.of_column(plain(cells.gather(marked)))
        if mark != marks.shown:  # the column overrules the file, so a cast that succeeded may be wrong
            rows = pl.concat([rows, marked]).unique()
    values = np.array(cast.to_numpy())
    numerals = standard_numerals(plain(cells.gather(rows)), mark)
    values[rows.to_numpy()] = numerals.cast(pl.Float64, strict=False).to_numpy()
    return values, mark


def _quick_cast(cells: pl.Series, mark: Mark | None) -> pl.Series:
    """The cells that need no clean-up, given the file's mark. With none, those are whole numbers."""
    numerals = _CELL.str.strip_chars() if (cells[0] or "").startswith(" ") else _CELL
    if mark == ",":
        numerals = numerals.str.replace_many({",": ".", ".": "!"})
    elif mark is None:
        numerals = numerals.cast(pl.Int64, strict=False)
    return cells.to_frame().select(numerals.cast(pl.Float64, strict=False)).to_series()


def _votes(cells: pl.Series) -> dict[Mark, int]:
    points, commas = (
        cells.to_frame()
        .select(
            points=(_FITS["."] & ~_FITS[","] & _TELLING).sum(),
            commas=(_FITS[","] & ~_FITS["."] & _TELLING).sum(),
        )
        .row(0)
    )
    return {".": points, ",": commas}


def _clear_winner(votes: dict[Mark, int]) -> Mark | None:
    """A few slips of the hand do not unsettle the mark."""
    return next((mark for mark, count in votes.items() if count > 0.9 * sum(votes.values())), None)
