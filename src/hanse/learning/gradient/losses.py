"""Each row's loss for each task, given outputs in the task's form."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from hanse.data.schema import Target

Loss = Callable[[Tensor, Tensor], Tensor]


def loss_for(target: Target) -> Loss:
    def squared_error(outputs: Tensor, values: Tensor) -> Tensor:
        return functional.mse_loss(
            outputs[:, 0], ((values - target.center) / target.scale).to(outputs.dtype), reduction="none"
        )

    by_task: dict[str, Loss] = {"regression": squared_error, "count": _poisson, "survival": _cox}
    return by_task.get(target.task, _logistic if len(target.classes) == 2 else _cross_entropy)


def least_losses(target: Target, values: Tensor) -> Tensor | float:
    """Each row's loss under a perfect prediction."""
    return values - torch.xlogy(values, values) if target.task == "count" else 0.0


def _cross_entropy(outputs: Tensor, classes: Tensor) -> Tensor:
    if outputs.shape[1] >= 16 or len(outputs) < 256:
        return functional.cross_entropy(outputs, classes, reduction="none")
    # A softmax along a short row is not vectorised, so with few classes it goes down the columns.
    return -functional.log_softmax(outputs.T.contiguous(), 0).gather(0, classes[None])[0]


def _logistic(outputs: Tensor, classes: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(outputs[:, 0], classes.to(outputs.dtype), reduction="none")


def _poisson(outputs: Tensor, counts: Tensor) -> Tensor:
    return functional.poisson_nll_loss(outputs[:, 0], counts.to(outputs.dtype), reduction="none")


def _cox(outputs: Tensor, times_and_events: Tensor) -> Tensor:
    """Breslow's partial likelihood, with the batch as the rows at risk."""
    earliness, order = torch.sort(-times_and_events[:, 0])
    log_risks, events = outputs[order, 0], times_and_events[order, 1]
    last_tied = torch.searchsorted(earliness, earliness, right=True) - 1
    return (torch.logcumsumexp(log_risks, 0)[last_tied] - log_risks) * events
