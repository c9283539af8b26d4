"""One round of training at one site, as plain data."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from hanse.arrays import Named
from hanse.data.rows import Rows
from hanse.learning.gradient.recipe import Recipe


@dataclass(frozen=True)
class Stopping:
    """Validation weighting's commit rule."""

    rows: Rows
    threshold: float
    misses: int


@dataclass(frozen=True)
class Job:
    rows: Rows
    weights: Named
    recipe: Recipe
    learning_rate: float
    seed: int
    steps: int
    correction: Named | None = None  # Added to every gradient: SCAFFOLD's c - c_i.
    measures_loss: bool = False
    stopping: Stopping | None = None  # With it, `steps` are the most.


class Work(Struct, frozen=True):
    """What a job took."""

    steps: Annotated[int, Meta(ge=1, le=10**15)]
    seconds: Annotated[float, Meta(ge=0, le=1e9)]
    batch_seconds: Annotated[float, Meta(ge=1e-9, le=1e15)]  # Without the first batch, which warms up.


@dataclass(frozen=True)
class Trained:
    change: Named
    mean_gradient: Named  # Before any correction. Empty unless the job has one.
    start_loss: float | None = None  # On all the training rows, if the job measures it.
    work: Work | None = None  # Unknown for a site that was trained together with others.
