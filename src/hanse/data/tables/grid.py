"""The cells of a text file or a sheet, before anything is known of what they mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hanse.arrays import Flags, Integers
from hanse.data.tables.header import Row
from hanse.data.tables.limits import TOP_ROWS
from hanse.data.tables.spellings import shown_text


@dataclass
class Grid:
    cells: pl.DataFrame  # all text
    row_numbers: Integers
    widths: Integers  # how many fields each row has

    @cached_property
    def used(self) -> Integers:
        """The rows that are not blank."""
        # Spreadsheets can export a million rows of bare separators, which this clears cheaply.
        filled = self.cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()
        rows = np.flatnonzero(filled)
        return rows[~self.are_like([""] * self.cells.width, rows)]

    @cached_property
    def top(self) -> list[Row]:
        """The first of the used rows."""
        return [self.row(index) for index in self.used[:TOP_ROWS]]

    def row(self, index: int) -> Row:
        return [shown_text(cell or "") for cell in self.cells.row(int(index))]

    def are_like(self, row: Row, rows: Integers) -> Flags:
        """Which of `rows` hold these cells, whatever their case and padding."""
        wanted = _bare(pl.Series(row))
        # One column rules out nearly all rows, so the others are hardly read.
        probe = row.index(max(row, key=len))
        alike: Flags = (_bare(self.cells.to_series(probe)) == wanted[probe]).to_numpy()[rows]
        if count := np.count_nonzero(alike):
            found = _bare(pl.concat(self.cells[rows[alike]].get_columns(), rechunk=True))
            same = found == wanted.gather(np.arange(len(row)).repeat(count))
            alike[np.flatnonzero(alike)] = same.to_numpy().reshape(len(row), count).all(axis=0)
        return alike


def _bare(cells: pl.Series) -> pl.Series:
    return cells.fill_null("").str.strip_chars(" \t\u00a0\u3000\ufeff").str.to_lowercase()
