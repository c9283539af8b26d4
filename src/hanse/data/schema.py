"""How a raw table becomes a model's inputs. The federation agrees on it once, and it is saved with the model."""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec import Struct

from hanse.arrays import Floats, Integers
from hanse.data.tables import Column
from hanse.names import label_key
from hanse.study.settings import Task

FEWEST_SUBJECTS = 5  # Nothing about fewer people than this is named, or summed on its own.
FEWEST_SITES = 3
DOMINANT_SHARE = 0.8  # Of a sum's weight. The sum is then close to that site's own.
OTHER = "(other)"
UNKNOWN, ABSENT = -2, -1


class Number(Struct, frozen=True, tag="number", tag_field="kind"):
    """One input: (value - center) / scale, with `fill` for a missing value."""

    column: str
    fill: float
    center: float
    scale: float

    @property
    def names(self) -> list[str]:
        return [self.column]

    def encode(self, column: Column, out: Floats) -> None:
        values = column.numbers()
        np.subtract(values, self.center, out=out[:, 0])
        out[np.isnan(values), 0] = self.fill - self.center
        out /= self.scale


class Category(Struct, frozen=True, tag="category", tag_field="kind"):
    """An indicator for each label but the first.

    A missing value counts as `fill`. An unlisted one counts as "(other)" if that is a label, else as `fill`.
    """

    column: str
    labels: list[str]
    fill: str

    @property
    def names(self) -> list[str]:
        return [f"{self.column}={label}" for label in self.labels[1:]]

    def positions(self, column: Column) -> Integers:
        positions = label_positions(column, self.labels)
        positions[positions == UNKNOWN] = self.labels.index(OTHER if OTHER in self.labels else self.fill)
        positions[positions == ABSENT] = self.labels.index(self.fill)
        return positions

    def encode(self, column: Column, out: Floats) -> None:
        out[:] = self.positions(column)[:, None] == np.arange(1, len(self.labels))


class Missing(Struct, frozen=True, tag="missing", tag_field="kind"):
    """One input: 1 where the column's value is missing."""

    column: str

    @property
    def names(self) -> list[str]:
        return [f"{self.column} (missing)"]

    def encode(self, column: Column, out: Floats) -> None:
        out[:, 0] = column.absent()


Feature = Number | Category | Missing


class Target(Struct, frozen=True):
    """A regression model's output is (value - center) / scale. `mean` is the training rows'."""

    column: str
    task: Task
    classes: list[str] = []
    mean: float = 0.0
    center: float = 0.0
    scale: float = 1.0


class Schema(Struct, frozen=True):
    target: Target
    features: list[Feature]
    training_rows: int
    exact_fit_hazard: str | None = None  # Why its Hessians would expose people or a site.
    tensor_shape: list[int] | None = None  # Of one row, when sites bring tensors rather than a table.
    tensor_dtype: str = "float32"
    image_size: tuple[int, int] | None = None  # Before any crop, when the tensors are made from image files.

    @property
    def input_names(self) -> list[str]:
        if self.tensor_shape is not None:
            return [f"x{index}" for index in range(self.input_count)]
        return [name for feature in self.features for name in feature.names]

    @property
    def input_count(self) -> int:
        if self.tensor_shape is not None:
            return int(np.prod(self.tensor_shape))
        return sum(len(feature.names) for feature in self.features)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(feature.column for feature in self.features))

    def centers_and_scales(self) -> tuple[Floats, Floats]:
        """What takes each input back to the data's units."""
        numbers: Mapping[str, Number] = {f.column: f for f in self.features if isinstance(f, Number)}
        found = [numbers.get(name, Number(name, 0.0, 0.0, 1.0)) for name in self.input_names]
        return np.array([number.center for number in found]), np.array([number.scale for number in found])

    def input_middles(self) -> Floats:
        """What parts each input of a table in two: a number's mean, or a half for an indicator."""
        return np.array(
            [(f.fill - f.center) / f.scale if isinstance(f, Number) else 0.5 for f in self.features for _ in f.names]
        )

    def encode(self, column_named: Callable[[str], Column], rows: int) -> Floats:
        inputs = np.empty((rows, self.input_count), order="F")  # Filled a column at a time.
        start = 0
        for feature in self.features:
            stop = start + len(feature.names)
            feature.encode(column_named(feature.column), inputs[:, start:stop])
            start = stop
        return inputs


def label_positions(column: Column, labels: list[str]) -> Integers:
    """Each row's place in `labels`, or UNKNOWN, or ABSENT."""
    found = column.labels()
    places = {label_key(label): place for place, label in enumerate(labels)}
    return np.array([*(places.get(key, UNKNOWN) for key in found.keys), ABSENT])[found.codes]
