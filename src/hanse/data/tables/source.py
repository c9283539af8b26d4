"""Choosing the reader for a source."""

from os import PathLike
from pathlib import Path

from hanse.data.tables import workbook
from hanse.data.tables.delimited import read_delimited
from hanse.data.tables.frames import is_frame, read_frame, read_parquet
from hanse.data.tables.reading import Reading
from hanse.data.tables.table import Contents, Table
from hanse.errors import InputError, located

_AS_FOUND = Reading()


def read_table(source: object, reading: Reading = _AS_FOUND) -> Table:
    """Read a file, a pandas or polars data frame, or a mapping from names to columns."""
    if is_frame(source):
        with located(file="data frame"):
            return Table("data frame", read_frame(source, reading), reading.decimal)
    if not isinstance(source, str | PathLike):
        raise InputError(f"A table must be a path or a data frame, not {type(source).__name__}.")
    with located(file=str(source)):
        return Table(str(source), _read_file(Path(source), reading), reading.decimal)


def _read_file(path: Path, reading: Reading) -> Contents:
    try:
        if path.is_dir():
            raise InputError("This is a folder, not a table file.")
        if not path.exists():
            raise InputError("The file does not exist.")
        if not path.is_file():
            raise InputError("This is not an ordinary file.")
        if not path.stat().st_size:
            raise InputError("The file is empty.")
        if path.suffix.lower() in workbook.SUFFIXES:
            return workbook.read_workbook(path, reading)
        if path.suffix.lower() in (".parquet", ".pq"):
            return read_parquet(path, reading)
        return read_delimited(path, reading)
    except OSError as error:
        raise InputError("The file cannot be read.", evidence=error.strerror or str(error)) from None
