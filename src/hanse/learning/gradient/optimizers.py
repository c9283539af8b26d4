"""Local optimisers, which start afresh each round.

They follow torch.optim's formulas. That package loads torch's compiler when first used, which takes longer
than a small study does.
"""

import torch
from torch import Tensor

from hanse.learning.gradient.recipe import Recipe


class Sgd:
    def __init__(self, weights: list[Tensor], rate: float, momentum: float) -> None:
        self._weights, self._rate, self._momentum = weights, rate, momentum
        self._velocities = [torch.zeros_like(weight) for weight in weights] if momentum else []

    def step(self, gradients: list[Tensor]) -> None:
        if self._momentum:
            torch._foreach_mul_(self._velocities, self._momentum)
            torch._foreach_add_(self._velocities, gradients)
        torch._foreach_add_(self._weights, self._velocities or gradients, alpha=-self._rate)

    def keep_first(self, sites: int) -> None:
        self._weights, self._velocities = _first(sites, self._weights), _first(sites, self._velocities)


class Adam:
    def __init__(self, weights: list[Tensor], rate: float) -> None:
        self._weights, self._rate, self._steps = weights, rate, 0
        self._means = [torch.zeros_like(weight) for weight in weights]
        self._squares = [torch.zeros_like(weight) for weight in weights]

    def step(self, gradients: list[Tensor]) -> None:
        self._steps += 1
        torch._foreach_lerp_(self._means, gradients, 0.1)
        torch._foreach_mul_(self._squares, 0.999)
        torch._foreach_addcmul_(self._squares, gradients, gradients, 0.001)
        unbias = (1 - 0.999**self._steps) ** 0.5
        spreads = torch._foreach_sqrt(self._squares)
        torch._foreach_add_(spreads, 1e-8 * unbias)
        torch._foreach_addcdiv_(self._weights, self._means, spreads, -self._rate * unbias / (1 - 0.9**self._steps))

    def keep_first(self, sites: int) -> None:
        self._weights, self._means, self._squares = (
            _first(sites, own) for own in (self._weights, self._means, self._squares)
        )


def _first(sites: int, tensors: list[Tensor]) -> list[Tensor]:
    return [tensor[:sites] for tensor in tensors]


def optimizer_for(recipe: Recipe, weights: list[Tensor], rate: float) -> Sgd | Adam:
    return Adam(weights, rate) if recipe.optimizer == "adam" else Sgd(weights, rate, recipe.momentum)
