"""A model's predictions, and the CSV file that holds them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from hanse.arrays import Array, Named
from hanse.data.tables import Table
from hanse.errors import InputError
from hanse.files import write_atomically

_FORMULA = re.compile(r"[=@]|[+-](?![\d.]*$)")


class Predictions(dict[str, Array]):
    """Columns by name: "prediction", then each class's probability. `pandas.DataFrame(...)` takes it."""

    def __init__(self, columns: Named, notes: list[str], table: Table | None) -> None:
        super().__init__(columns)
        self.notes = notes
        self._table = table

    def save(self, path: str | os.PathLike[str], keep: Sequence[str] = ()) -> None:
        """`keep` names columns of the input to copy after the predictions."""
        path, table = Path(path), self._table
        if path.is_file() and not _holds_predictions(path):
            raise InputError("This file exists and holds other data. Choose another name.", file=str(path))
        if table is None and keep:
            raise InputError("Tensors have no columns to keep.")
        columns = {
            **self,
            **{name: table.column(name).as_typed() for name in keep if table and name not in self},
        }
        write_atomically(
            path,
            pl.DataFrame({_text(name): _cells(own) for name, own in columns.items()}).write_csv().encode(),
        )


def _holds_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        return re.fullmatch(rb"(prediction[,\r\n])?", file.read(11)) is not None


def _cells(values: Array) -> Array:
    if values.dtype.kind == "f":
        return values
    distinct, places = np.unique(values, return_inverse=True)
    cells: Array = np.array([_text(str(value)) for value in distinct], str)[places]
    return cells


def _text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell
