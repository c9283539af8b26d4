"""A source of images, read into a table of labels and the tensors that go with its rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hanse.data.images.batches import Framing, as_tensors
from hanse.data.images.decoding import Size, decode_all
from hanse.data.images.listing import Encoded, class_labels, in_column, in_folder
from hanse.data.tables import Reading, Table, read_table
from hanse.data.tensors import Tensors
from hanse.errors import InputError, located
from hanse.study.settings import Data, Settings


@dataclass(frozen=True)
class Images:
    """Of a whole source, whichever rows are taken from it."""

    size: Size  # Before any crop.
    linked_files: tuple[Path, ...]  # Those that a table names.


def is_folder(source: Any) -> bool:
    return isinstance(source, Path) and source.is_dir()


def folder_of(source: Any) -> Path:
    """What a table's paths are relative to."""
    return source.parent if isinstance(source, Path) else Path()


def wanted_size(data: Data) -> Size | None:
    size = data.image_size
    if size is None:
        return None
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def read_images(source: Any, how: Reading, settings: Settings) -> tuple[Table, Tensors, Images]:
    data = settings.data
    with located(file=str(source) if isinstance(source, Path) else "data frame"):
        if is_folder(source):
            files, notes = in_folder(source)
            # File names may name patients, so they are no column that a request could ask about.
            table = read_table({data.target: class_labels(source, files)})
            table.origin, table.notes = str(source), tuple(notes)
            encoded = [Encoded(path) for path in files]
        else:
            assert data.image is not None
            table = read_table(source, how)
            encoded = in_column(table, data.image, folder_of(source))
        check_model_takes_images(settings)
        pixels, notes = decode_all(encoded, wanted_size(data))
    table.notes = (*table.notes, *notes)
    linked = tuple(image.content for image in encoded if isinstance(image.content, Path) and image.row is not None)
    size = (pixels.shape[2], pixels.shape[3])
    return table, as_tensors(pixels, Framing.of(settings, size)), Images(size, linked)


def check_model_takes_images(settings: Settings) -> None:
    if settings.model.name == "linear":
        raise InputError("The model 'linear' is for tables. For images, set 'model.name' to \"cnn\" or \"resnet\".")
