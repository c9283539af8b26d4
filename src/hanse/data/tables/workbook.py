"""Excel and OpenDocument workbooks."""

import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from hanse.data.tables.grid import Grid
from hanse.data.tables.header import Row, filled, find_header, no_header
from hanse.data.tables.layout import lay_out
from hanse.data.tables.limits import MOST_SHEET_CELLS, MOST_UNZIPPED_BYTES, check_shape, too_many_cells
from hanse.data.tables.reading import Reading
from hanse.data.tables.spellings import cell_text
from hanse.data.tables.table import Contents
from hanse.errors import InputError, listed
from hanse.names import name_key

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


@dataclass(frozen=True)
class _Fit:
    """How likely a sheet is to hold the table."""

    matches: int
    is_table: bool
    width: int
    names: set[str]

    @property
    def rank(self) -> tuple[int, bool, int]:
        return self.matches, self.is_table, self.width

    def rivals(self, best: "_Fit") -> bool:
        """One more column, such as remarks, does not tell this year's sheet from last year's."""
        alike = self.matches == best.matches and 2 * len(self.names & best.names) > len(best.names)
        return alike or self.rank == best.rank


def read_workbook(path: Path, reading: Reading) -> Contents:
    try:
        _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {name: _grid(book, name) for name in _sheet_names(book, reading.sheet)}
    except PasswordError:
        raise InputError("The workbook is protected by a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        if "limit exceeded" in str(error):
            raise too_many_cells(MOST_SHEET_CELLS) from None
        raise InputError(
            "The file is damaged, protected by a password or not a workbook. Save it again as .xlsx.",
            evidence=str(error),
        ) from None
    grids = {name: grid for name, grid in sheets.items() if grid and grid.top}
    if not grids:
        raise InputError("The sheet is empty." if reading.sheet else "The workbook is empty.")
    contents = lay_out(grids[_data_sheet(grids, reading)], reading)
    if len(grids) > 1:
        note = f"Read the one sheet of {len(grids)} that holds the table. Give the file a `sheet` to read another."
        return replace(contents, notes=(note, *contents.notes))
    return contents


def _check_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_UNZIPPED_BYTES:
                raise InputError(
                    f"The workbook unzips to more than {MOST_UNZIPPED_BYTES:,} bytes, which is the limit. "
                    "Save the table as CSV."
                )


def _sheet_names(book: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if found := [wanted] if wanted in names else [name for name in names if name_key(name) == name_key(wanted)]:
        return found
    raise InputError(f"The workbook has no sheet '{wanted}'.", evidence=f"it has {listed(names)}")


def _grid(book: CalamineWorkbook, name: str) -> Grid | None:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merges = sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:
        sheet, merges = book.get_sheet_by_name(name, load_merged_cells=False), []
    if sheet.start is None:
        return None
    check_shape(sheet.height, sheet.width, MOST_SHEET_CELLS)
    top, left = sheet.start
    columns = [list(map(cell_text, cells)) for cells in zip(*sheet.to_python(empty_as_none=True), strict=True)]
    # A cell that is merged down a column is stored once, but meant for each of its rows.
    for (first, place), (last, _) in merges:
        if 0 <= first - top < sheet.height and 0 <= place - left < sheet.width:
            column, rows = columns[place - left], slice(first - top, last - top + 1)
            column[rows] = [column[first - top]] * len(column[rows])
    cells = pl.DataFrame([pl.Series(str(place), column, pl.String) for place, column in enumerate(columns)])
    return Grid(cells, np.arange(cells.height) + top + 1, np.full(cells.height, cells.width))


def _data_sheet(grids: dict[str, Grid], reading: Reading) -> str:
    if len(grids) == 1:
        return next(iter(grids))
    fits = {name: _fit(grid.top, reading) for name, grid in grids.items()}
    best = max(fits.values(), key=lambda fit: fit.rank)
    if reading.expect and not reading.columns and not best.matches:
        raise no_header([row for grid in grids.values() for row in grid.top[:5]], reading)
    rivals = [name for name, fit in fits.items() if fit.rivals(best)]
    if len(rivals) > 1:
        raise InputError(
            "Several sheets could hold the table. Name one as the file's `sheet`.",
            evidence=f"they are {listed(rivals)}",
        )
    return rivals[0]


def _fit(top: list[Row], reading: Reading) -> _Fit:
    header = find_header(top, reading)
    if header and header.index + 1 < len(top):
        return _Fit(header.matches, True, header.width, {name_key(name) for name in top[header.index] if name})
    widest = max(map(filled, top))
    return _Fit(0, widest == len(reading.columns), widest, set())
