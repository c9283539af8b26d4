"""Carries out a site's training job with torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hanse.arrays import Array, Integers
from hanse.data.rows import Rows
from hanse.learning.gradient.job import Job, Trained
from hanse.learning.gradient.losses import loss_for
from hanse.learning.gradient.optimizers import optimizer_for
from hanse.models.network import Network, as_tensor, seeded, to_wire
from hanse.study.code import running_users_code


class Trainer:
    """Keeps nothing between jobs, so the sites of a simulation can share one. One that is not shared leaves
    the change in the module's own memory, where it lasts until the next job.
    """

    def __init__(self, network: Network, own_loss: Callable[..., Any] | None, is_shared: bool) -> None:
        self.network, self._is_shared = network, is_shared
        self._own_loss = own_loss
        self._task_loss = loss_for(network.schema.target)

    def train(self, job: Job) -> Trained:
        network, recipe = self.network, job.recipe
        network.load(job.weights)
        network.module.train()
        names, parameters = list(network.trainable), list(network.trainable.values())
        starts = [as_tensor(job.weights[name]) for name in names]
        # Small steps would vanish in half precision, so such weights are stepped in a wider copy.
        weights = [p.detach() if p.dtype == s.dtype else s.clone() for p, s in zip(parameters, starts, strict=True)]
        narrow = [(p, weight) for p, weight in zip(parameters, weights, strict=True) if p.dtype != weight.dtype]
        corrections = [as_tensor(np.asarray(job.correction[name])) for name in names] if job.correction else []
        gradient_sums = [torch.zeros_like(correction) for correction in corrections]
        optimizer = optimizer_for(recipe, weights, job.learning_rate)

        with seeded(job.seed), torch.enable_grad(), running_users_code("The model failed in training"):
            for batch in recipe.batches(len(job.rows), job.seed):
                raw = torch.autograd.grad(self._loss(job.rows, batch), parameters, materialize_grads=True)
                gradients = [g.to_dense().to(weight.dtype) for g, weight in zip(raw, weights, strict=True)]
                if recipe.l2:
                    pairs = zip(gradients, weights, strict=True)
                    gradients = [g.add(w, alpha=recipe.l2) if w.ndim > 1 else g for g, w in pairs]
                if corrections:
                    torch._foreach_add_(gradient_sums, gradients)
                    gradients = list(torch._foreach_add(gradients, corrections))
                if recipe.proximal:
                    drifts = torch._foreach_sub(weights, starts)
                    gradients = list(torch._foreach_add(gradients, drifts, alpha=recipe.proximal))
                optimizer.step(gradients)
                for parameter, weight in narrow:
                    parameter.detach().copy_(weight)

        ends = {**network.travelling(), **dict(zip(names, weights, strict=True))}
        steps = recipe.steps(len(job.rows))
        return Trained(
            {name: _change(job.weights[name], to_wire(end), not self._is_shared) for name, end in ends.items()},
            {name: (total / steps).numpy() for name, total in zip(names, gradient_sums, strict=False)},
        )

    def _loss(self, rows: Rows, batch: Integers) -> Tensor:
        raw = self.network.module(self.network.as_input(rows.inputs[batch]))
        targets = torch.from_numpy(rows.targets[batch])
        if self._own_loss is None:
            outputs = self.network.for_task(raw)
            return self._task_loss(outputs.to(torch.promote_types(outputs.dtype, torch.float32)), targets)
        if isinstance(raw, Tensor):
            # Both as (rows,), or a loss such as MSELoss would broadcast them into a square.
            raw = raw[:, 0] if raw.shape[1:] == (1,) else raw
            targets = targets.to(raw.dtype) if raw.ndim == 1 or targets.is_floating_point() else targets
        loss: Tensor = self._own_loss(raw, targets).mean()
        return loss


def _change(start: Array, end: Array, in_place: bool) -> Array:
    with np.errstate(all="ignore"):
        # An attention mask holds infinities, which have not changed.
        unmoved = None if np.isfinite(start.sum()) else end == start
        change: Array = np.subtract(end, start, out=end if in_place else np.empty_like(start))
    if unmoved is not None:
        change[unmoved] = 0
    return change
