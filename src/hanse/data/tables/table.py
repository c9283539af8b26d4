"""Named columns, and parts of them."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
import polars as pl

from hanse.arrays import Integers
from hanse.data.tables.column import Column
from hanse.data.tables.numerals import DecimalMarks
from hanse.data.tables.parsed import Parsed, parse
from hanse.data.tables.reading import Mark
from hanse.errors import InputError, did_you_mean, located
from hanse.names import Value, name_key, tidy


@dataclass(frozen=True)
class Contents:
    """What each kind of source is read into."""

    names: list[str]
    columns: list[pl.Series]
    row_numbers: Integers
    notes: tuple[str, ...] = ()
    comma_separated: bool = False


class Table:
    def __init__(self, origin: str, contents: Contents, decimal: Mark | None) -> None:
        named = [
            (tidy(name) or _stand_in(index, contents.names), cells)
            for index, (name, cells) in enumerate(zip(contents.names, contents.columns, strict=True))
            if tidy(name) or not is_blank(cells)
        ]
        self.origin = origin
        self.names = tuple(name for name, _ in named)
        self.row_numbers = contents.row_numbers
        self.notes = contents.notes
        self._cells = [cells for _, cells in named]
        self._marks = DecimalMarks(self._cells, decimal, contents.comma_separated)
        self._rows: Integers | slice = slice(None)
        self._parsed: dict[tuple[int, tuple[Value, ...]], Parsed] = {}
        self._places: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(self.names):
            self._places[name_key(name)].append(index)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def has(self, name: str) -> bool:
        return name_key(name) in self._places

    def take(self, rows: Integers) -> "Table":
        """These rows, sharing the cells and all that is parsed from them."""
        part = copy(self)
        part._rows = (np.arange(len(self)) if isinstance(self._rows, slice) else self._rows)[rows]
        part.row_numbers = self.row_numbers[rows]
        return part

    def with_cells(self, name: str, cells: pl.Series) -> "Table":
        """A copy in which these rows of one column hold other cells."""
        changed, index = copy(self), self._place(name)
        if not isinstance(self._rows, slice):
            cells = cells.clear(len(self._cells[index])).scatter(
                np.sort(self._rows), cells.gather(np.argsort(self._rows))
            )
        changed._cells = [*self._cells[:index], cells, *self._cells[index + 1 :]]
        changed._parsed = {key: parsed for key, parsed in self._parsed.items() if key[0] != index}
        return changed

    def column(self, name: str, missing: Sequence[Value] = ()) -> Column:
        """`missing` holds marks for missing values beyond the usual ones."""
        index = self._place(name)
        key = index, tuple(missing)
        if key not in self._parsed:
            with located(file=self.origin):
                self._parsed[key] = parse(self.names[index], self._cells[index], self._marks, missing)
        return Column(self.names[index], self.origin, self._parsed[key], self._rows, self.row_numbers)

    def cells(self, name: str) -> pl.Series:
        """As they were read, for a column of bytes or records."""
        cells = self._cells[self._place(name)]
        return cells if isinstance(self._rows, slice) else cells.gather(self._rows)

    def _place(self, name: str) -> int:
        places = self._places.get(name_key(name), [])
        if not places:
            raise InputError(f"There is no column '{name}'.{did_you_mean(name, self.names)}", file=self.origin)
        if len(places) > 1:
            raise InputError(
                f"{len(places)} columns are named '{name}'. Rename or remove all but one.", file=self.origin
            )
        return places[0]


def _stand_in(index: int, names: list[str]) -> str:
    """The name that pandas gives an unnamed column, which a file that it saved twice already holds."""
    name = f"Unnamed: {index}"
    while name in names:
        name += ".1"
    return name


def is_blank(cells: pl.Series) -> bool:
    if cells.dtype == pl.String:
        return not cells.str.contains(r"\S").any()
    return cells.null_count() == len(cells)
