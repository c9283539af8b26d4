"""What a model's outputs mean, and metrics that can be computed from sums."""

from collections.abc import Callable
from typing import Protocol

from hanse.arrays import Floats, Named
from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.models.metrics import Scores
from hanse.models.tasks.classification import Classification
from hanse.models.tasks.regression import Count, Regression
from hanse.models.tasks.survival import Survival


class Task(Protocol):
    @property
    def outputs(self) -> int:
        """How many numbers a built-in model gives for a row."""

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The headline first."""

    def total_shapes(self) -> dict[str, tuple[int, ...]]: ...

    def totals(self, outputs: Floats, rows: Rows) -> Named:
        """One site's part of the sums."""

    def metrics(self, totals: Named) -> Scores: ...

    def predictions(self, outputs: Floats) -> Named:
        """The columns that `hanse predict` writes."""


TASKS: dict[str, Callable[[Target], Task]] = {
    "classification": Classification,
    "regression": Regression,
    "count": Count,
    "survival": Survival,
}


def task_for(target: Target) -> Task:
    return TASKS[target.task](target)
