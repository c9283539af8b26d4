"""Telling the data in a grid from the titles, units and totals around them."""

import re
from collections.abc import Sequence

import numpy as np

from hanse.arrays import Integers
from hanse.data.tables.grid import Grid
from hanse.data.tables.header import Row, filled, find_header, is_title, no_header
from hanse.data.tables.limits import MOST_NAME_LENGTH
from hanse.data.tables.reading import Reading
from hanse.data.tables.spellings import MISSING, is_value
from hanse.data.tables.table import Contents, is_blank
from hanse.errors import InputError

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_MOST_FOOTER_ROWS = 10


def lay_out(grid: Grid, reading: Reading) -> Contents:
    if not len(grid.used):
        raise InputError("The file is empty.")
    header = find_header(grid.top, reading)
    if header is None and not reading.columns:
        raise no_header(grid.top, reading)
    skipped: dict[str, Integers] = {}
    if header:
        names = grid.top[header.index][: grid.widths[grid.used[header.index]]]
        if max(map(len, names)) > MOST_NAME_LENGTH:
            raise InputError(f"A column name has more than {MOST_NAME_LENGTH:,} characters, which is the limit.")
        skipped["above the header"], rows = grid.used[: header.index], grid.used[header.index + 1 :]
        repeats = grid.are_like(grid.top[header.index], rows)
        skipped["repeating the header"], rows = rows[repeats], rows[~repeats]
        if len(rows) and _is_units(grid.row(rows[0]), grid.top[header.index + 2 :][:30]):
            units = grid.are_like(grid.row(rows[0]), rows)
            skipped["of units or descriptions"], rows = rows[units], rows[~units]
    else:
        names = list(reading.columns)
        start = next((index for index, row in enumerate(grid.top) if not is_title(row, len(names))), 0)
        skipped["above the data"], rows = grid.used[:start], grid.used[start:]
    end = len(rows) - _footer_length(grid, rows, filled(names))
    skipped["of notes or totals below the data"], rows = rows[end:], rows[:end]
    if not len(rows):
        raise InputError("The file has a header but no data rows.")

    unbroken = rows[-1] - rows[0] + 1 == len(rows)
    columns = (grid.cells.slice(int(rows[0]), len(rows)) if unbroken else grid.cells[rows]).get_columns()
    usual = int(np.bincount(grid.widths[rows]).argmax())
    named = max(place for place, name in enumerate(names, 1) if name) if any(names) else 0
    fits = usual >= named and all(map(is_blank, columns[len(names) : usual]))
    if not fits and header is None:
        raise InputError(f"data.columns has {len(names)} names, but the file has {usual} columns.")
    _check_widths(grid, rows, usual if fits else len(names), named)
    notes = tuple(_note(where, len(which)) for where, which in skipped.items() if len(which))
    width = min(len(names), len(columns))
    return Contents(names[:width], columns[:width], grid.row_numbers[rows], notes)


def _check_widths(grid: Grid, rows: Integers, width: int, named: int) -> None:
    widths = grid.widths[rows]
    wrong = widths != width
    if named < width:
        # Where rows end in a spare separator, a row that lacks only that is whole.
        wrong &= (widths != named) | grid.cells.to_series(named - 1).gather(rows).is_null().to_numpy()
    if wrong.any():
        row = rows[wrong.argmax()]
        raise InputError(
            f"A row has too {'many' if grid.widths[row] > width else 'few'} fields. Every row needs one "
            "for each column, and text that holds the separator needs double quotes around it.",
            evidence=f"line {grid.row_numbers[row]} has {grid.widths[row]} where {width} are expected",
        )


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has words over columns of numbers, and nothing in common with the rows below."""
    if any(map(is_value, row)):
        return False
    over_numbers = False
    for place, cell in enumerate(row):
        if _is_given(cell):
            cells = [other[place] for other in below if other != row and _is_given(other[place])]
            if cell in cells:
                return False
            if not over_numbers and not re.search(r"(^|[ <>=~])\d", cell):
                over_numbers = 2 * sum(map(is_value, cells)) > len(cells)
    return over_numbers


def _is_given(cell: str) -> bool:
    return cell.lower() not in (*MISSING, "none")


def _footer_length(grid: Grid, rows: Integers, width: int) -> int:
    """How many of the last rows are totals, or notes that a blank row sets apart."""
    length = 0
    for count in range(1, min(len(rows), _MOST_FOOTER_ROWS + 1)):
        row = grid.row(rows[-count])
        place, first = next(((place, cell) for place, cell in enumerate(row) if cell), (0, ""))
        is_total = _TOTAL.fullmatch(first) and (grid.cells.to_series(place) == first).sum() == 1
        if not is_total and not is_title(row, width):
            break
        if is_total or rows[-count] - rows[-count - 1] > 1:
            length = count
    return length


def _note(where: str, count: int) -> str:
    return f"Skipped {count} {'row' if count == 1 else 'rows'} {where}."
