"""Numbers from text, whichever decimal mark it uses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hanse.arrays import Floats
from hanse.data.tables.reading import Mark
from hanse.data.tables.spellings import AMBIGUOUS, NUMBER, PLAIN_CHARACTERS

_SAMPLE_CELLS = 20_000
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
        step = 1 + sum(map(len, texts)) // _SAMPLE_CELLS
        rows = pl.DataFrame({str(index): text for index, text in enumerate(texts)}).gather_every(step)
        return _clear_winner(_votes(plain(pl.concat(rows.get_columns(), rechunk=True))))

    def of_column(self, cells: pl.Series) -> Mark | None:
        """The mark that settles cells such as 1,234 among these plain cells."""
        votes = _votes(cells)
        if any(votes.values()):
            return _clear_winner(votes) or self.stated
        if self.shown is None and self.comma_separated and not cells.str.contains(",", literal=True).any():
            return "."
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
    mark = marks.shown
    cast = _quick_cast(cells, mark)
    if mark and cast.null_count() == cells.null_count():
        return cast.to_numpy(), mark
    failed = cast.is_null() & cells.str.contains(r"\d")
    if not mark or cells.filter(failed).str.contains("[.,\uff0c\uff0e]").any():
        # The column may overrule the file, and then a cast that succeeded may be wrong.
        marked = cells.str.contains("[.,\uff0c\uff0e]")
        if marked.any():
            mark = marks.of_column(plain(cells.filter(marked)))
        if mark != (marks.shown or "."):
            failed |= marked
    rows = failed.arg_true()
    if rows.is_empty():
        return cast.to_numpy(), mark
    values = np.array(cast.to_numpy())
    numerals = standard_numerals(plain(cells.gather(rows)), mark)
    values[rows.to_numpy()] = numerals.cast(pl.Float64, strict=False).to_numpy()
    return values, mark


def _quick_cast(cells: pl.Series, mark: Mark | None) -> pl.Series:
    if (cells[0] or "").startswith(" "):
        cells = cells.str.strip_chars()
    if mark == ",":
        cells = cells.str.replace_many({",": ".", ".": "!"})
    return cells.cast(pl.Float64, strict=False)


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
