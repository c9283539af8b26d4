"""The images that a saved model is asked about."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hanse.arrays import Named
from hanse.data.images.batches import Framing, as_tensors
from hanse.data.images.decoding import decode_all
from hanse.data.images.listing import Encoded, holds_images, in_column, in_folder
from hanse.data.images.reading import folder_of, is_folder, wanted_size
from hanse.data.selection import reading
from hanse.data.tables import Table, is_frame, read_table
from hanse.data.tensors import Tensors
from hanse.errors import InputError, located
from hanse.models.card import Card
from hanse.study.settings import FileOptions


def image_inputs(source: Any, card: Card, options: FileOptions) -> tuple[Tensors, Table, Named]:
    """Also the table of their rows, and for a folder a column that says which file each is."""
    source = Path(source) if isinstance(source, str | os.PathLike) else source
    if not isinstance(source, Path) and not is_frame(source):
        raise InputError("This model takes a folder of images, or a table with a column of them.")
    size, shape = card.schema.image_size, card.schema.tensor_shape
    assert size is not None and shape is not None
    names: Named = {}
    with located(file=str(source) if isinstance(source, Path) else "data frame"):
        if is_folder(source):
            files, skipped = in_folder(source)
            names["file"] = np.array([_printable(path.relative_to(source)) for path in files])
            table, encoded = read_table(names), [Encoded(path) for path in files]
            table.notes = tuple(skipped)
        else:
            expected = (card.data.image,) if card.data.image else ()
            table = read_table(source, replace(reading(card.data, options), expect=expected))
            encoded = in_column(table, card.data.image or _image_column(table), folder_of(source))
        pixels, notes = decode_all(encoded, wanted_size(card.data))
        if pixels.shape[2:] != size:
            raise InputError(
                f"This model takes images of {size[0]} x {size[1]} pixels, as its study set no 'data.image_size'.",
                evidence=f"{encoded[0].place} is {pixels.shape[2]} x {pixels.shape[3]}",
            )
    table.notes = (*table.notes, *notes)
    return as_tensors(pixels, Framing((shape[1], shape[2]))), table, names


def _printable(path: Path) -> str:
    """A file's name need not be valid text, as a table's cell must."""
    return path.as_posix().encode(errors="replace").decode()


def _image_column(table: Table) -> str:
    found = [name for name in table.names if holds_images(table.cells(name))]
    if len(found) != 1:
        raise InputError("This model takes a folder of images, or a table with exactly one column of them.")
    return found[0]
