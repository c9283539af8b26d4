"""One local step, from raw gradients to new weights. Tensors may have a leading dimension of sites."""

import torch
from torch import Tensor

from hanse.learning.gradient.optimizers import optimizer_for
from hanse.learning.gradient.recipe import Recipe


class LocalUpdate:
    def __init__(
        self,
        recipe: Recipe,
        rate: float,
        weights: list[Tensor],
        starts: list[Tensor],
        corrections: list[Tensor],
        rate_factors: Tensor | None = None,
    ) -> None:
        """`starts` are the shared weights. `rate_factors` gives each site an SGD rate of its own."""
        self.gradient_sums = [torch.zeros_like(correction) for correction in corrections]
        self._recipe, self._starts, self._rate_factors = recipe, starts, rate_factors
        self._weights, self._corrections, self._sums = weights, corrections, self.gradient_sums
        self._optimizer = optimizer_for(recipe, weights, rate)

    def step(self, gradients: list[Tensor]) -> None:
        recipe = self._recipe
        if recipe.l2:
            triples = zip(gradients, self._weights, self._starts, strict=True)
            gradients = [g.add(w, alpha=recipe.l2) if start.ndim > 1 else g for g, w, start in triples]
        if self._corrections:
            torch._foreach_add_(self._sums, gradients)
            gradients = list(torch._foreach_add(gradients, self._corrections))
        if recipe.proximal:
            drifts = torch._foreach_sub(self._weights, self._starts)
            gradients = list(torch._foreach_add(gradients, drifts, alpha=recipe.proximal))
        if self._rate_factors is not None:
            gradients = [g * self._rate_factors[: len(g)].view(-1, *[1] * (g.ndim - 1)) for g in gradients]
        self._optimizer.step(gradients)

    def keep_first(self, sites: int) -> None:
        """The other sites have taken all their steps."""
        self._weights, self._corrections, self._sums = (
            [tensor[:sites] for tensor in tensors] for tensors in (self._weights, self._corrections, self._sums)
        )
        self._optimizer.keep_first(sites)
