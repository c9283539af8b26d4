"""The two gradients that learned weighting compares: of a bounded score on validation rows, and of a site's loss.

Each score is bounded or logarithmic in a row's error, so rows with wrong labels pull on it little.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hanse.arrays import Floats, Integers, Named
from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.learning.gradient.trainer import Trainer
from hanse.models.network import Network, to_wire
from hanse.study.code import running_users_code

MOST_ROWS_AT_ONCE = 1024


def score_gradient(network: Network, weights: Named, rows: Rows, scales: Floats) -> Named:
    """`scales` are a weight for each class, or the typical error."""
    target, factors = network.schema.target, network.as_tensor(scales.astype(np.float32))

    def score(raw: Any, truth: Tensor) -> Tensor:
        return _score(target, network.for_task(raw).float(), truth, factors)

    return _gradient(network, weights, rows, np.arange(len(rows)), score)


def descent(trainer: Trainer, network: Network, weights: Named, rows: Rows, chosen: Integers) -> Named:
    return _gradient(network, weights, rows, chosen, lambda raw, truth: -trainer.losses(raw, truth).mean() * len(truth))


def _score(target: Target, outputs: Tensor, truth: Tensor, factors: Tensor) -> Tensor:
    if target.task == "classification":
        logits = outputs if outputs.shape[1] > 1 else torch.cat([torch.zeros_like(outputs), outputs], 1)
        return logits.softmax(1).gather(1, truth[:, None])[:, 0] @ factors[truth]
    if target.task == "survival":
        is_earlier = (truth[:, None, 0] < truth[:, 0]) & (truth[:, None, 1] > 0)
        return (torch.sigmoid(outputs - outputs.T) * is_earlier).sum() / len(truth)
    values = outputs[:, 0].double()
    predicted = values.clamp(max=200).exp() if target.task == "count" else target.center + target.scale * values
    return -torch.log1p(((predicted - truth) / factors[0]) ** 2).sum()


def _gradient(
    network: Network, weights: Named, rows: Rows, chosen: Integers, objective: Callable[[Any, Tensor], Tensor]
) -> Named:
    network.load(weights)
    network.module.eval()
    for module in network.module.modules():
        if isinstance(module, nn.RNNBase) and not module.dropout:
            module.train()  # cuDNN gives a recurrent layer's gradient only so.
    parameters, size = list(network.trainable.values()), min(network.scoring_batch_size, MOST_ROWS_AT_ONCE)
    totals = {name: np.zeros_like(weights[name]) for name in network.trainable}
    with torch.enable_grad(), running_users_code("The model failed on a site's rows"):
        for start in range(0, len(chosen), size):
            batch = chosen[start : start + size]
            with network.precision():
                value = objective(
                    network.module(network.as_input(rows.inputs[batch])), network.as_tensor(rows.targets[batch])
                )
            for total, own in zip(
                totals.values(), torch.autograd.grad(value, parameters, materialize_grads=True), strict=True
            ):
                total += to_wire(own.to_dense())
    return totals
