"""Sizes far above real use, which turn a wrong or damaged file into a quick refusal."""

from hanse.errors import InputError

MOST_COLUMNS = 100_000
MOST_CELLS = 500_000_000
MOST_SHEET_CELLS = 50_000_000
MOST_CELL_BYTES = 100_000
MOST_NAME_LENGTH = 2_000
MOST_UNZIPPED_BYTES = 2_000_000_000
TOP_ROWS = 100  # the header is looked for in this many rows


def check_shape(rows: int, columns: int, most_cells: int = MOST_CELLS) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"The table has more than {MOST_COLUMNS:,} columns, which is the limit.")
    if rows * columns > most_cells:
        raise too_many_cells(most_cells)


def too_many_cells(most: int) -> InputError:
    return InputError(
        f"The table spans more than {most:,} cells, which is the limit. "
        "Remove stray cells far from the data, or columns that the study does not use."
    )


def clipped(cell: object) -> str:
    """A cell, quoted and short enough for a message."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:60] + "...")
