"""Some rows of one site, before they are coded for a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hanse.arrays import Array, Flags, Integers
from hanse.data.images.reading import Images, is_folder, read_images
from hanse.data.selection import marks_for, reading
from hanse.data.subjects import Subjects
from hanse.data.tables import Column, Table, is_frame, read_table
from hanse.data.tensors import Tensors, inputs_and_targets
from hanse.errors import InputError
from hanse.study.settings import Data, FileOptions, Settings
from hanse.study.source import Source
from hanse.study.study import IMAGE_MODELS


@dataclass(frozen=True)
class Sample:
    table: Table
    data: Data
    tensors: Tensors | None = None  # With them, no column of the table is a feature.
    has_class_indices: bool = False  # By torch's convention, whole-number targets are classes.
    images: Images | None = None  # If the tensors are made from image files.
    _columns: dict[str, Column] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self.table.column(name, marks_for(name, self.data.missing))
        return self._columns[name]

    def take(self, rows: Integers) -> "Sample":
        tensors = None if self.tensors is None else self.tensors.take(rows)
        return replace(self, table=self.table.take(rows), tensors=tensors, _columns={})

    def with_cells(self, name: str, cells: pl.Series) -> "Sample":
        return replace(self, table=self.table.with_cells(name, cells), _columns={})

    def where(self, flags: Flags) -> "Sample":
        return self if flags.all() else self.take(np.flatnonzero(flags))

    @cached_property
    def subjects(self) -> Subjects:
        if self.data.subject is None:
            return Subjects(len(self))
        return Subjects(len(self), np.unique(self.column(self.data.subject).labels().codes, return_inverse=True)[1])

    def first_row(self, flags: Flags) -> str:
        """Evidence for an error."""
        return f"first in row {self.table.row_numbers[np.argmax(flags)]}"

    def first_value(self, name: str, flags: Flags) -> str:
        labels = self.column(name).labels()
        return f"{self.first_row(flags)}: '{(*labels.texts, '')[labels.codes[np.argmax(flags)]]}'"


def read_source(source: Source, settings: Settings, also_expected: Sequence[str] = ()) -> tuple[Sample, Sample | None]:
    """The rows, and the test rows if they are given apart."""
    sample = _read(source.file, source.options, settings, also_expected)
    if source.test_file is None:
        return sample, None
    test = _read(source.test_file, source.options, settings, ())
    if (sample.images and sample.images.size) != (test.images and test.images.size):
        raise InputError(
            "The training and the test data must both be images, of one size. See 'data.image_size'.",
            file=test.table.origin,
        )
    return sample, test


def _read(source: Any, options: FileOptions, settings: Settings, also_expected: Sequence[str]) -> Sample:
    data = settings.data
    is_table, how = isinstance(source, Path) or is_frame(source), reading(data, options, also_expected)
    if is_folder(source) or (is_table and data.image is not None):
        table, tensors, images = read_images(source, how, settings)
        has_numbered_folders = is_folder(source) and table.cells(data.target).str.contains("^[0-9]+$").all()
        return Sample(table, data, tensors, has_numbered_folders, images)
    if is_table:
        table = read_table(source, how)
        _refuse_image_settings(settings, table.origin)
        return Sample(table, data)
    if (data.image, data.image_size) != (None, None) or data.augment:
        raise InputError("Tensors reach the model as they are. Remove 'data.image', 'image_size' and 'augment'.")
    tensors, targets = inputs_and_targets(source)
    columns = _target_columns(targets, data)
    has_class_indices = targets.dtype.kind in "biu"
    if settings.model.name == "linear":
        # As table columns they get scaling, the rules on rare values, and named coefficients.
        return Sample(read_table({**input_columns(tensors[:]), **columns}), data, None, has_class_indices)
    return Sample(read_table(columns), data, tensors, has_class_indices)


def _refuse_image_settings(settings: Settings, origin: str) -> None:
    for_images = {
        f"The model '{settings.model.name}'": settings.model.name in IMAGE_MODELS,
        "'data.image_size'": settings.data.image_size is not None,
        "'data.augment'": bool(settings.data.augment),
    }
    if setting := next((setting for setting, is_set in for_images.items() if is_set), None):
        raise InputError(
            f"{setting} is for images, and this is a table. If a column holds images, name it in 'data.image'.",
            file=origin,
        )


def input_columns(inputs: Array) -> dict[str, Any]:
    flat = inputs.reshape(len(inputs), -1).astype(np.float64)
    return {f"x{index}": column for index, column in enumerate(flat.T)}


def _target_columns(targets: Array, data: Data) -> dict[str, Any]:
    names = [data.target] if data.event is None else [data.target, data.event]
    if targets.size != len(targets) * len(names):
        raise InputError("Each row needs one target, or with 'data.event' two: the time and the event.")
    targets = targets.astype(np.int64) if targets.dtype == bool else targets
    return dict(zip(names, targets.reshape(len(targets), len(names)).T, strict=True))
