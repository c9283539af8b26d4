"""One round of training at one site, as plain data."""

from dataclasses import dataclass

from hanse.arrays import Named
from hanse.data.rows import Rows
from hanse.learning.gradient.recipe import Recipe


@dataclass(frozen=True)
class Job:
    rows: Rows
    weights: Named
    recipe: Recipe
    learning_rate: float
    seed: int
    correction: Named | None = None  # Added to every gradient: SCAFFOLD's c - c_i.


@dataclass(frozen=True)
class Trained:
    change: Named
    mean_gradient: Named  # Before any correction. Empty unless the job has one.
