"""One column of a whole file, parsed once for all the parts that are taken from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from hanse.arrays import Array, Flags, Floats, Integers
from hanse.data.tables.limits import MOST_CELL_BYTES
from hanse.data.tables.numerals import DecimalMarks, plain, read_numbers, standard_numerals
from hanse.data.tables.reading import Mark
from hanse.data.tables.spellings import ANY_NUMBER, DATE, MISSING, WITH_UNIT
from hanse.errors import InputError
from hanse.names import Value, label_key, label_text

Kind = Literal["empty", "numbers", "dates", "text", "faulty numbers"]

LARGEST = 1e100
_SAMPLE_CELLS = 1000


@dataclass
class Parsed:
    cells: pl.Series
    kind: Kind
    values: Floats  # NaN where a cell is absent or no number
    absent: Flags
    faulty: Flags  # the cells that keep the column from being numbers
    mark: Mark | None = None

    @cached_property
    def spellings(self) -> tuple[Integers, list[str]]:
        """Each row's index into the distinct spellings, and those as labels are shown."""
        cells = self.cells.cast(pl.String).fill_null("")
        distinct = cells.unique().sort()
        codes = cells.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)
        if self.cells.dtype == pl.String:
            distinct = standard_numerals(plain(distinct), self.mark).fill_null(distinct)
        return codes, [label_text(text) for text in distinct.to_list()]


def parse(name: str, cells: pl.Series, marks: DecimalMarks, missing: Sequence[Value]) -> Parsed:
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        raise InputError(f"Column '{name}' holds lists, records or bytes, not single values. List it in data.ignore.")
    if cells.dtype.is_temporal():
        absent = cells.is_null().to_numpy()
        shown = cells.to_physical() if cells.dtype == pl.Duration else cells
        return Parsed(shown, "dates", np.full(len(cells), np.nan), absent, ~absent)
    if cells.dtype.is_numeric():
        return _parse_numeric(cells, missing)
    return _parse_text(name, cells.cast(pl.String), marks, missing)


def _parse_numeric(cells: pl.Series, missing: Sequence[Value]) -> Parsed:
    values = cells.cast(pl.Float64).to_numpy()
    absent = np.isnan(values) | _marked(values.astype(np.float32) if cells.dtype == pl.Float32 else values, missing)
    faulty = ~absent & (np.abs(values) > LARGEST)
    return Parsed(cells, "faulty numbers" if faulty.any() else "numbers", _blanked(values, absent), absent, faulty)


def _parse_text(name: str, cells: pl.Series, marks: DecimalMarks, missing: Sequence[Value]) -> Parsed:
    values, mark = read_numbers(cells, marks)
    absent = _marked(values, missing)
    faulty = ~(np.abs(values) <= LARGEST) & ~absent
    if np.count_nonzero(faulty) == cells.null_count():
        absent |= faulty
        return Parsed(cells, "numbers", _blanked(values, absent), absent, np.zeros_like(faulty), mark)

    rows = np.flatnonzero(faulty)
    typed = cells.gather(rows).fill_null("")
    if (typed.str.len_bytes() > MOST_CELL_BYTES).any():
        raise InputError(
            f"Column '{name}' has a cell of more than {MOST_CELL_BYTES:,} bytes, which is the limit. "
            "List it in data.ignore."
        )
    words = plain(typed)
    absent[rows] = words.is_in(MISSING).to_numpy() | _marked_text(typed, missing)
    faulty &= ~absent
    count = np.count_nonzero(~absent & ~faulty)
    if count:
        faulty[rows] &= (words != "none").to_numpy()
    if faulty.any():
        kind = _kind_with_words(words.filter(faulty[rows]), int(count))
    else:
        kind, absent[rows] = "numbers", True
    return Parsed(cells, kind, _blanked(values, absent), absent, faulty, mark)


def _kind_with_words(words: pl.Series, numbers: int) -> Kind:
    """The kind of a column that holds these words and a count of numbers."""
    if numbers >= len(words):
        return "faulty numbers"
    sample = words.gather_every(1 + len(words) // _SAMPLE_CELLS)
    half = (numbers + len(words)) / 2
    weight = len(words) / len(sample)
    if weight * int(sample.str.contains(DATE).sum()) >= half:
        return "dates"
    unread = int(sample.str.contains(f"^(?:{ANY_NUMBER}|[+-]?inf(?:inity)?)$").sum())
    units = sample.filter(sample.str.contains(WITH_UNIT)).str.replace(" ?[0-9.,+-][0-9.,' ]*", "")
    same_unit = max(units.unique_counts(), default=0)
    if 2 * same_unit <= len(sample):
        same_unit = 0  # grades such as 2a and 3b
    return "faulty numbers" if numbers + weight * (unread + same_unit) > half else "text"


def _marked(values: Array, missing: Sequence[Value]) -> Flags:
    if not missing:
        return np.zeros(len(values), dtype=bool)
    numbers = pl.Series([label_text(mark) for mark in missing]).cast(pl.Float64, strict=False)
    return np.isin(values, numbers.drop_nulls().to_numpy().astype(values.dtype))


def _marked_text(cells: pl.Series, missing: Sequence[Value]) -> Flags:
    keys = {label_key(mark) for mark in missing}
    marked = [text for text in cells.unique().to_list() if label_key(text) in keys] if keys else []
    return cells.is_in(marked).to_numpy()


def _blanked(values: Floats, absent: Flags) -> Floats:
    """Read-only, since every caller gets the same array."""
    if not np.isnan(values[absent]).all():
        values = np.where(absent, np.nan, values)
    values.flags.writeable = False
    return values
