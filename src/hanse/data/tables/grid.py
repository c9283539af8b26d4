"""The cells of a text file or a sheet, before anything is known of what they mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hanse.arrays import Flags, Integers
from hanse.data.tables.header import Row
from hanse.data.tables.limits import TOP_ROWS


@dataclass
class Grid:
    cells: pl.DataFrame  # all text
    row_numbers: Integers
    widths: Integers  # how many fields each row has

    @cached_property
    def used(self) -> Integers:
        """The rows that are not blank."""
        return np.flatnonzero(~self.rows_like([""] * self.cells.width))

    @cached_property
    def top(self) -> list[Row]:
        """The first of the used rows."""
        return [self.row(index) for index in self.used[:TOP_ROWS]]

    def row(self, index: int) -> Row:
        return [(cell or "").strip() for cell in self.cells.row(int(index))]

    def rows_like(self, row: Row) -> Flags:
        """Which rows hold these cells, whatever their case and padding."""
        # One column rules out nearly all rows, so the others are hardly read.
        probe = row.index(max(row, key=len))
        alike = _bare(self.cells.to_series(probe)).eq(_bare(pl.Series([row[probe]]))).to_numpy(writable=True)
        if alike.any():
            rest = _bare(pl.concat(self.cells.filter(alike).get_columns(), rechunk=True))
            wanted = _bare(pl.Series(row)).gather(np.arange(len(row)).repeat(np.count_nonzero(alike)))
            alike[alike.copy()] = (rest == wanted).to_numpy().reshape(len(row), -1).all(axis=0)
        return alike


def _bare(cells: pl.Series) -> pl.Series:
    return cells.fill_null("").str.strip_chars(" \t\u00a0\u3000\ufeff").str.to_lowercase()
