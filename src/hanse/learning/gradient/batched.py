"""Training many sites as one computation, with a leading dimension of sites on every weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap

from hanse.arrays import Named
from hanse.data.rows import Rows
from hanse.learning.gradient.chain import Chain
from hanse.learning.gradient.first_layer import FirstLayer, FirstLayerSteps
from hanse.learning.gradient.job import Job, Trained
from hanse.learning.gradient.schedule import NO_ROW, schedule
from hanse.learning.gradient.trainer import Trainer
from hanse.learning.gradient.update import LocalUpdate
from hanse.models.network import to_wire

MOST_PRODUCTS_KEPT = 1 << 26


@dataclass
class TrainedTogether:
    weights: Named  # The shared ones.
    changes: dict[str, Tensor]  # With a leading dimension of sites. What is absent has not changed.
    mean_gradients: dict[str, Tensor]
    first_layer: tuple[str, FirstLayerSteps] | None
    start_losses: list[float | None]

    def of_site(self, site: int) -> Trained:
        change = self._with_the_rest({name: own[site] for name, own in self.changes.items()}, {site: 1.0})
        gradients = {name: to_wire(own[site]) for name, own in self.mean_gradients.items()}
        return Trained(change, gradients, self.start_losses[site])

    def weighted_change(self, shares: Sequence[float]) -> Named:
        sums = {name: torch.tensordot(own.new_tensor(shares), own, 1) for name, own in self.changes.items()}
        return self._with_the_rest(sums, dict(enumerate(shares)))

    def _with_the_rest(self, changes: dict[str, Tensor], shares: dict[int, float]) -> Named:
        if self.first_layer is not None:
            changes[self.first_layer[0]] = self.first_layer[1].weight_change(shares)
        return {
            name: to_wire(changes[name]) if name in changes else np.zeros_like(w) for name, w in self.weights.items()
        }


class BatchedTrainer:
    """For modules that treat each row on its own, and draw no random numbers. `batching` finds out which do."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._network = trainer, trainer.network
        module = self._network.module
        self._has_ties = len(list(module.named_parameters(remove_duplicate=False))) > len(list(module.parameters()))
        self._chain = Chain.of(module)
        # By the rows' identity, which the entry keeps alive.
        self._inputs: dict[int, tuple[Rows, Tensor]] = {}
        self._products: dict[int, Tensor] = {}
        self._stacked: dict[tuple[int, ...], Tensor] = {}

    def train(self, jobs: Sequence[Job], first: FirstLayer | None) -> TrainedTogether:
        """The jobs are of one round, and come with the most steps first."""
        network, job, sites = self._network, jobs[0], len(jobs)
        start_losses = [self._trainer.start_loss(own) for own in jobs]
        if len(job.weights) > len(network.trainable):
            network.load(job.weights)  # For the buffers.
        network.module.train()
        names = [name for name in network.trainable if first is None or name not in (first.weight, first.bias)]
        starts = self._trainer.tensors(job.weights, names)
        weights = [_for_each_site(start, sites) for start in starts]
        update = self._update(jobs, names, weights, starts)

        counts = [len(own.rows) for own in jobs]
        batches = schedule(job.recipe, counts, [own.steps for own in jobs], [own.seed for own in jobs])
        sizes = np.sum(batches != NO_ROW, axis=2)
        offsets = np.arange(sites) * max(counts) if first else np.cumsum([0, *counts[:-1]])
        places = np.maximum(batches, 0)
        all_rows, all_shares = (
            network.as_tensor(np.ascontiguousarray(array.swapaxes(0, 1)))
            for array in (places + offsets[:, None, None], (batches != NO_ROW) / np.maximum(sizes, 1)[:, :, None])
        )
        targets = np.stack([own.rows.targets[own_places] for own, own_places in zip(jobs, places, strict=True)], axis=1)
        all_targets, inputs = network.as_tensor(targets), [self._inputs_of(own.rows) for own in jobs]
        layer = self._first_layer_steps(jobs, inputs, first) if first else None
        table = torch.cat(inputs) if layer is None else inputs[0][:0]

        leaves: list[Tensor] = []
        previous = 0
        with torch.enable_grad():
            for step, active in enumerate(np.count_nonzero(sizes, axis=0).tolist()):
                if active != previous:
                    update.keep_first(previous := active)
                    leaves = [weight[:active].requires_grad_() for weight in weights]
                rows = all_rows[step, :active]
                fed = (
                    table.index_select(0, rows.view(-1)).view(*rows.shape, *table.shape[1:])
                    if layer is None
                    else layer.outputs(rows).requires_grad_()
                )
                losses = self._losses(dict(zip(names, leaves, strict=True)), fed, all_targets[step, :active], first)
                wanted = leaves if layer is None else [*leaves, fed]
                shares = all_shares[step, :active].to(losses.dtype).view_as(losses)
                gradients = list(torch.autograd.grad(losses, wanted, shares, materialize_grads=True))
                with torch.no_grad():
                    if layer is not None:
                        layer.step(rows, gradients.pop())
                    if gradients:
                        update.step(gradients)

        changes = {name: weight.sub_(start) for name, weight, start in zip(names, weights, starts, strict=True)}
        steps = network.as_tensor(np.count_nonzero(sizes, axis=1))
        means = {n: s / steps.view(-1, *[1] * (s.ndim - 1)) for n, s in zip(names, update.gradient_sums, strict=False)}
        if first is None or layer is None:
            return TrainedTogether(job.weights, changes, means, None, start_losses)
        changes |= {first.bias: layer.bias_changes()} if first.bias else {}
        return TrainedTogether(job.weights, changes, means, (first.weight, layer), start_losses)

    def _update(
        self, jobs: Sequence[Job], names: list[str], weights: list[Tensor], starts: list[Tensor]
    ) -> LocalUpdate:
        stacked = {
            name: np.stack([job.correction[name] for job in jobs if job.correction])
            for name in jobs[0].correction or ()
        }
        rates = np.array([job.learning_rate for job in jobs], np.float32)
        rate, factors = jobs[0].learning_rate, None
        if np.ptp(rates):
            rate, factors = 1.0, self._network.as_tensor(rates)
        return LocalUpdate(jobs[0].recipe, rate, weights, starts, self._trainer.tensors(stacked, names), factors)

    def _losses(self, weights: dict[str, Tensor], fed: Tensor, targets: Tensor, first: FirstLayer | None) -> Tensor:
        """For each row of each site. `fed` holds inputs or, with a first layer, its outputs."""
        module, schema = self._network.module, self._network.schema

        def outputs(own: dict[str, Tensor], batch: Tensor) -> Any:
            if first is None:
                return functional_call(module, own, (batch,), tie_weights=self._has_ties)
            with first.giving(batch, schema.tensor_shape or [schema.input_count]) as stand_in:
                return functional_call(module, own, (stand_in,), tie_weights=self._has_ties)

        with self._network.precision():
            # A chain would pass over what comes before a first layer, which must be nothing.
            if self._chain is not None and fed.ndim == 3 and (first is None or first.layer is self._chain.first):
                raw = self._chain(weights, fed, skips_first=first is not None)
            else:
                raw = vmap(outputs)(weights, fed)
            raw, targets = raw.flatten(0, 1), targets.flatten(0, 1)
            if self._trainer.own_loss is None:
                return self._trainer.losses(raw, targets)
            losses: Tensor = vmap(lambda *row: self._trainer.losses(*(part[None] for part in row)).mean())(raw, targets)
            return losses

    def _inputs_of(self, rows: Rows) -> Tensor:
        if id(rows) not in self._inputs:
            self._inputs[id(rows)] = rows, self._network.as_input(rows.inputs[:]).contiguous()
        return self._inputs[id(rows)][1]

    def _first_layer_steps(self, jobs: Sequence[Job], inputs: list[Tensor], first: FirstLayer) -> FirstLayerSteps:
        keys, length = tuple(id(job.rows) for job in jobs), max(map(len, inputs))
        products = self._stacked.get(keys)
        if products is None:
            products = inputs[0].new_zeros(len(jobs), length, length)
            for site, (key, own) in enumerate(zip(keys, inputs, strict=True)):
                if key not in self._products:
                    self._products[key] = first.inner_products(own)
                products[site, : len(own), : len(own)] = self._products[key]
            # Where sites are sampled the same ones seldom meet again, so those that they replace are dropped.
            self._stacked = {other: own for other, own in self._stacked.items() if set(keys).isdisjoint(other)}
            if sum(own.numel() for own in self._stacked.values()) < MOST_PRODUCTS_KEPT:
                self._stacked[keys] = products
        weight, *bias = self._trainer.tensors(jobs[0].weights, [name for name in (first.weight, first.bias) if name])
        return FirstLayerSteps(inputs, products, weight, bias[0] if bias else None, jobs[0].learning_rate)


def _for_each_site(start: Tensor, sites: int) -> Tensor:
    """A matrix is stored transposed, as a linear layer's batched product reads it and as its gradient comes."""
    if start.ndim == 2:
        return start.T.repeat(sites, 1, 1).mT
    return start.expand(sites, *start.shape).clone(memory_format=torch.contiguous_format)
