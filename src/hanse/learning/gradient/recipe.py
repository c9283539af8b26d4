"""How a site trains, with every default filled in."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct

from hanse.arrays import Array
from hanse.data.tensors import Tensors
from hanse.seeds import generator

FEWEST_DEFAULT_STEPS = 20


class Rate(Struct, frozen=True):
    start: float
    falls_over: int | None = None  # Rounds, along half a cosine. None keeps it constant.
    held_for: int = 0  # Rounds before it begins to fall.

    def in_round(self, number: int) -> float:
        if self.falls_over is None:
            return self.start
        return self.start * (1 + math.cos(math.pi * max(number - 1 - self.held_for, 0) / self.falls_over)) / 2


class Recipe(Struct, frozen=True, kw_only=True):
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: Rate
    momentum: float = 0.0
    batch_size: int = 32
    local_epochs: int | None = None
    local_steps: int | None = None
    fewest_steps: int = FEWEST_DEFAULT_STEPS  # If neither is given.
    l2: float = 0.0
    proximal: float = 0.0  # FedProx's mu.
    corrects_drift: bool = False  # SCAFFOLD.
    loss_curvature: float | None = None  # For a linear model. The rate is then a share of a site's stable step.

    def rate_unit(self, inputs: Array | Tensors) -> float:
        """SGD on a linear model is stable below about one over the curvature that a batch sees."""
        if self.loss_curvature is None or not len(inputs):
            return 1.0
        matrix = inputs[:]
        direction: Array = generator(0, "power iteration").normal(size=(matrix.shape[1],))
        for _ in range(10):
            direction = matrix.T @ (matrix @ direction) / len(matrix) / (np.linalg.norm(direction) or 1.0)
        row_size = np.einsum("ij,ij->", matrix, matrix) / len(matrix)
        return float(1 / (self.loss_curvature * (1 + np.linalg.norm(direction) + row_size / self.batch_size) + self.l2))

    def steps(self, rows: int) -> int:
        if self.local_steps is not None:
            return self.local_steps
        per_epoch = self.steps_per_epoch(rows)
        return per_epoch * self.local_epochs if self.local_epochs else max(per_epoch, self.fewest_steps)

    def reach(self, steps: int, rate: float) -> float:
        """How far so many steps go along a constant gradient, in units of the rate: FedNova's norm of a_i."""
        beta = self.momentum
        steps_at_full_speed = steps - beta * (1 - beta**steps) / (1 - beta)
        if pull := min(rate * self.proximal / (1 - beta), 1.0):
            steps_at_full_speed = -math.expm1(steps_at_full_speed * math.log1p(-pull)) / pull if pull < 1 else 1.0
        return steps_at_full_speed / (1 - beta)

    def steps_per_epoch(self, rows: int) -> int:
        # A last batch of one row joins the one before, since batch normalisation cannot train on it.
        return max(math.ceil((rows - (self.batch_size > 1)) / self.batch_size), 1)
