"""Where a source's images are: in a table's cells, in files that it names, or in a folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from hanse.data.tables import Table
from hanse.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pgm", ".ppm")


@dataclass(frozen=True, slots=True)
class Encoded:
    content: bytes | Path
    row: int | None = None

    @property
    def place(self) -> str:
        """Evidence for an error."""
        path = str(self.content) if isinstance(self.content, Path) else ""
        return ", ".join(filter(None, ["" if self.row is None else f"row {self.row}", path]))


def in_column(table: Table, name: str, folder: Path) -> list[Encoded]:
    """Paths are relative to `folder`."""
    images = []
    for cell, row in zip(table.cells(name).to_list(), table.row_numbers.tolist(), strict=True):
        content = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
        if isinstance(content, str) and content.strip():
            content = folder / content.strip().replace("\\", "/")
        if not isinstance(content, bytes | Path):
            raise InputError(
                f"Column '{name}' must hold an image's bytes or its path in every row.", evidence=f"first in row {row}"
            )
        images.append(Encoded(content, row))
    return images


def holds_images(cells: pl.Series) -> bool:
    """A guess, from the type or from the first few cells."""
    if isinstance(cells.dtype, pl.Struct):
        return "bytes" in cells.struct.fields
    first = cells.drop_nulls().head(20).to_list()
    if cells.dtype == pl.Binary:
        return bool(first)
    return bool(first) and all(isinstance(cell, str) and cell.strip().lower().endswith(SUFFIXES) for cell in first)


def in_folder(folder: Path) -> tuple[list[Path], list[str]]:
    """The image files at any depth, in an order that is the same on every system, and notes on other files."""
    try:
        files = list(_visible_files(folder, frozenset()))
    except OSError as error:
        raise InputError("A folder cannot be read.", evidence=f"{error.filename}: {error.strerror}") from None
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not images:
        raise InputError(f"This is a folder, and it holds no images. These end in {', '.join(SUFFIXES)}.")
    others = [path for path in files if path.suffix.lower() not in SUFFIXES]
    notes = [f"Files not named as images were skipped: {len(others):,}, such as {others[0].name}."] if others else []
    return images, notes


def class_labels(folder: Path, files: list[Path]) -> list[str]:
    """The name of the topmost folder that each file is in."""
    places = [path.parts[len(folder.parts) :] for path in files]
    if loose := next((parts[0] for parts in places if len(parts) == 1), None):
        raise InputError("An image is outside the class folders, so it has no label.", evidence=loose)
    labels = [parts[0] for parts in places]
    if {"train", "training"} & {label.lower() for label in labels} and all(len(parts) > 2 for parts in places):
        raise InputError(
            "This folder seems to hold training and test folders, not classes. Give them as `file` and `test_file`."
        )
    return labels


def _visible_files(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:
        raise InputError("A link leads back to a folder that holds it.", evidence=str(folder))
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _visible_files(folder / entry.name, above | {real})
        else:
            yield folder / entry.name
