"""From the sites' mean change to the next model: pure functions, after Reddi et al., 2021."""

from collections.abc import Collection
from typing import Literal

import numpy as np
from msgspec import Struct

from hanse.arrays import Array, Named
from hanse.learning.gradient.recipe import Rate

SQUARES_DECAY = 0.99
ADAPTIVITY = 1e-3  # The paper's tau.


class ServerState(Struct, frozen=True):
    weights: Named
    velocity: Named = {}
    squares: Named = {}


class ServerOptimizer(Struct, frozen=True):
    rule: Literal["average", "momentum", "adam", "yogi"]
    learning_rate: Rate
    momentum: float = 0.9

    def step(self, state: ServerState, change: Named, trainable: Collection[str], number: int) -> ServerState:
        """Buffers are plainly averaged: momentum could drive a running variance below zero. Uses up `change`."""
        following, rate = ServerState({}, {}, {}), self.learning_rate.in_round(number)
        for name, weight in state.weights.items():
            move = change[name]
            if name in trainable and (self.rule != "average" or rate != 1):
                move = rate * self._direction(name, move, state, following)
            if weight.dtype.kind == "i":
                move = np.rint(move).astype(weight.dtype)
            is_spare = move is change[name] and move.dtype == weight.dtype
            following.weights[name] = np.asarray(np.add(weight, move, out=move if is_spare else None), weight.dtype)
        return following

    def _direction(self, name: str, change: Array, state: ServerState, following: ServerState) -> Array:
        if self.rule == "average":
            return change
        velocity = self.momentum * state.velocity.get(name, 0.0)
        if self.rule == "momentum":
            following.velocity[name] = np.asarray(velocity + change)
            return following.velocity[name]
        following.velocity[name] = np.asarray(velocity + (1 - self.momentum) * change)
        squares, square = state.squares.get(name, ADAPTIVITY**2), change**2
        towards = square - squares if self.rule == "adam" else square * np.sign(square - squares)
        following.squares[name] = np.asarray(squares + (1 - SQUARES_DECAY) * towards)
        move: Array = following.velocity[name] / (np.sqrt(following.squares[name]) + ADAPTIVITY)
        return move
