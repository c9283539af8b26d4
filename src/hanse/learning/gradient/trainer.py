"""Carries out a site's training job with torch."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hanse.arrays import Array, Named
from hanse.data.rows import Rows
from hanse.data.tensors import for_training
from hanse.errors import HanseError
from hanse.learning.gradient.job import Job, Trained, Work
from hanse.learning.gradient.losses import least_losses, loss_for
from hanse.learning.gradient.schedule import NO_ROW, schedule
from hanse.learning.gradient.update import LocalUpdate
from hanse.learning.weighting.commit_rule import Misses
from hanse.models.network import Network, seeded, to_wire
from hanse.study.code import running_users_code


class Trainer:
    """Keeps nothing between jobs, so the sites of a simulation can share one.

    One that is not shared leaves the change in the module's own memory, where it lasts until the next job.
    """

    def __init__(self, network: Network, own_loss: Callable[..., Any] | None, is_shared: bool) -> None:
        self.network, self.own_loss, self._is_shared = network, own_loss, is_shared
        self._task_loss = loss_for(network.schema.target)

    def train(self, job: Job, is_called_off: Callable[[], bool] = lambda: False) -> Trained:
        network, recipe, began = self.network, job.recipe, time.perf_counter()
        start_loss = self.start_loss(job)
        network.load(job.weights)
        network.module.train()
        names, parameters = list(network.trainable), list(network.trainable.values())
        starts, corrections = self.tensors(job.weights, names), self.tensors(job.correction or {}, names)
        # Small steps would vanish in half precision, so such weights are stepped in a wider copy.
        weights = [p.detach() if p.dtype == s.dtype else s.clone() for p, s in zip(parameters, starts, strict=True)]
        narrow = [(p, weight) for p, weight in zip(parameters, weights, strict=True) if p.dtype != weight.dtype]
        update = LocalUpdate(recipe, job.learning_rate, weights, starts, corrections)
        [batches] = schedule(recipe, [len(job.rows)], [job.steps], [job.seed])
        warm, steps, stopping, epoch = began, 0, job.stopping, recipe.steps_per_epoch(len(job.rows))
        misses = stopping and Misses(self._mean_loss(stopping.rows), stopping.threshold, stopping.misses)

        with seeded(job.seed, network.device), torch.enable_grad(), running_users_code("The model failed in training"):
            for step, padded in enumerate(batches):
                if is_called_off():
                    raise HanseError("The run ended before this training did.")
                if step == 1:
                    warm = network.time_when_done()
                batch = padded if padded[-1] != NO_ROW else padded[padded != NO_ROW]
                inputs = network.as_input(for_training(job.rows.inputs, batch, job.seed + step))
                with network.precision():
                    loss = self.losses(network.module(inputs), network.as_tensor(job.rows.targets[batch])).mean()
                gradients = list(torch.autograd.grad(loss, parameters, materialize_grads=True))
                if narrow or any(gradient.is_sparse for gradient in gradients):
                    gradients = [g.to_dense().to(weight.dtype) for g, weight in zip(gradients, weights, strict=True)]
                update.step(gradients)
                for parameter, weight in narrow:
                    parameter.detach().copy_(weight)
                steps += 1
                if stopping and misses and steps % epoch == 0 and not misses.goes_on(self._mean_loss(stopping.rows)):
                    break

        ends = {**network.travelling(), **dict(zip(names, weights, strict=True))}
        batch_seconds = max((network.time_when_done() - warm) / max(steps - 1, 1), 1e-9)
        return Trained(
            {name: _change(job.weights[name], to_wire(end), not self._is_shared) for name, end in ends.items()},
            {name: to_wire(total / steps) for name, total in zip(names, update.gradient_sums, strict=False)},
            start_loss,
            Work(steps, time.perf_counter() - began, batch_seconds),
        )

    def start_loss(self, job: Job) -> float | None:
        if not job.measures_loss:
            return None
        self.network.load(job.weights)
        return self._mean_loss(job.rows)

    @torch.no_grad()
    def _mean_loss(self, rows: Rows) -> float:
        """Counted from the least that it can be."""
        network, total, was_training = self.network, 0.0, self.network.module.training
        network.module.eval()
        with network.precision(), running_users_code("The model failed on a site's rows"):
            for start in range(0, len(rows), network.scoring_batch_size):
                batch = slice(start, start + network.scoring_batch_size)
                targets = network.as_tensor(rows.targets[batch])
                losses = self.losses(network.module(network.as_input(rows.inputs[batch])), targets)
                least = least_losses(network.schema.target, targets) if self.own_loss is None else 0.0
                total += float((losses - least).mean()) * len(targets)
        network.module.train(was_training)
        return total / len(rows)

    def losses(self, raw: Any, targets: Tensor) -> Tensor:
        """For each row, or as the user's own loss gives them."""
        if self.own_loss is None:
            outputs = self.network.for_task(raw)
            return self._task_loss(outputs.to(torch.promote_types(outputs.dtype, torch.float32)), targets)
        if isinstance(raw, Tensor):
            # Both as (rows,), or a loss such as MSELoss would broadcast them into a square.
            raw = raw[:, 0] if raw.shape[1:] == (1,) else raw
            targets = targets.to(raw.dtype) if raw.ndim == 1 or targets.is_floating_point() else targets
        loss: Tensor = self.own_loss(raw, targets)
        return loss

    def tensors(self, arrays: Named, names: list[str]) -> list[Tensor]:
        return [self.network.as_tensor(np.asarray(arrays[name])) for name in names if arrays]


def _change(start: Array, end: Array, in_place: bool) -> Array:
    with np.errstate(all="ignore"):
        # An attention mask holds infinities, which have not changed.
        unmoved = None if np.isfinite(start.sum()) else end == start
        change: Array = np.subtract(end, start, out=end if in_place else np.empty_like(start))
    if unmoved is not None:
        change[unmoved] = 0
    return change
