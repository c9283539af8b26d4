"""Sources whose columns already have types: Parquet, data frames and mappings."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hanse.data.tables.limits import check_shape
from hanse.data.tables.reading import Reading
from hanse.data.tables.spellings import cell_text
from hanse.data.tables.table import Contents
from hanse.errors import InputError


def is_frame(source: object) -> bool:
    """Whether `source` is a pandas or polars data frame, or a mapping from names to columns."""
    pandas = sys.modules.get("pandas")  # a pandas frame cannot exist unless pandas is loaded
    return isinstance(source, pl.DataFrame | Mapping) or bool(pandas and isinstance(source, pandas.DataFrame))


def read_parquet(path: Path, reading: Reading) -> Contents:
    try:
        # An open file keeps polars from taking the path for a pattern or a URL.
        with path.open("rb") as file:
            frame = pl.read_parquet(file)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError("The file is damaged or not Parquet. Export it again.", evidence=str(error)) from None
    # pandas stores its row positions under such names.
    return read_frame(frame.drop(name for name in frame.columns if name.startswith("__index_level_")), reading)


def read_frame(frame: Any, reading: Reading) -> Contents:
    if isinstance(frame, pl.DataFrame):
        pairs = list(frame.to_dict().items())
    elif isinstance(frame, Mapping):
        pairs = list(frame.items())
    else:
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        pairs = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
    names = [str(name) for name, _ in pairs]
    columns = [_series(str(name), cells) for name, cells in pairs]
    if len(set(map(len, columns))) > 1:
        raise InputError("The columns differ in length.")
    if not columns or columns[0].is_empty():
        raise InputError("The table has no data rows.")
    check_shape(len(columns[0]), len(columns))
    if reading.columns and names == [str(place) for place in range(len(names))]:
        if len(reading.columns) != len(names):
            raise InputError(f"data.columns has {len(reading.columns)} names, but the table has {len(names)} columns.")
        names = list(reading.columns)
    return Contents(names, columns, np.arange(1, len(columns[0]) + 1))


def _series(name: str, cells: Any) -> pl.Series:
    if isinstance(cells, pl.Series):
        return cells
    if isinstance(cells, str | bytes | Mapping) or not hasattr(cells, "__len__"):
        raise InputError(f"Column '{name}' is not a sequence of values.")
    dtype = getattr(cells, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(np.array(cells))
    if hasattr(cells, "isna"):
        cells = np.where(cells.isna(), None, cells.to_numpy(dtype=object))
    kinds = set(map(type, cells))
    if kinds & {bytes, dict} and (images := _image_records(cells)) is not None:
        return images
    if any(issubclass(kind, list | tuple | dict | set | bytes | np.ndarray) for kind in kinds):
        return pl.Series([[0]] * len(cells))  # refused as nested if it is ever asked for
    return pl.Series([cell_text(cell) for cell in cells], dtype=pl.String)


def _image_records(cells: Any) -> pl.Series | None:
    """Bytes, and records of bytes and a path, are how tables hold images."""
    records = [cell if isinstance(cell, dict) else {"bytes": cell} for cell in cells]
    contents, paths = ([record.get(key) for record in records] for key in ("bytes", "path"))
    if {*map(type, contents)} - {bytes, type(None)} or {*map(type, paths)} - {str, type(None)}:
        return None
    return pl.DataFrame({"bytes": contents, "path": paths}, {"bytes": pl.Binary, "path": pl.String}).to_struct()
