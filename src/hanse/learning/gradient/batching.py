"""Deciding which sites to train together. It never depends on timing, so a study always takes the same path."""

import itertools
import warnings
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import nn

from hanse.data.rows import Rows
from hanse.data.subjects import Subjects
from hanse.data.tensors import Tensors
from hanse.learning.gradient.batched import BatchedTrainer
from hanse.learning.gradient.first_layer import FirstLayer
from hanse.learning.gradient.job import Job
from hanse.learning.gradient.trainer import Trainer

FEWEST_SITES = 4
MOST_SITES = 1000
# The values that a batch of sites keeps at hand in each step. On a CPU they should fit its caches.
MOST_VALUES = {"cpu": 3_500_000, "cuda": 300_000_000}
MOST_INPUT_VALUES = 1 << 25
MOST_PLACES_IN_BATCHES = 1 << 23
TRIAL_RATE = 0.02
_PLAIN_MEANS = (nn.CrossEntropyLoss, nn.BCEWithLogitsLoss, nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)


class Chunk(NamedTuple):
    sites: list[str]
    is_batched: bool
    by_first_layer: bool


class Batching:
    def __init__(self, trainer: Trainer, example: Job, site_count: int, wanted: bool | None) -> None:
        """With `wanted` None, sites are batched where that is both possible and likely to be quicker."""
        self.trainer, network = BatchedTrainer(trainer), trainer.network
        self.first_layer: FirstLayer | None = None
        self._input_count, self._most_values = network.schema.input_count, MOST_VALUES[network.device.type]
        self._weights = sum(parameter.numel() for parameter in network.trainable.values())
        self._fewest_sites = 1 if wanted else FEWEST_SITES
        # A CPU runs one site's convolution well, and many sites' as a slow grouped one.
        is_slow = network.device.type == "cpu" and any(
            isinstance(m, nn.modules.conv._ConvNd) for m in network.module.modules()
        )
        self._is_possible = (
            wanted is not False
            and (wanted or (site_count >= FEWEST_SITES and not is_slow))
            and _agrees(trainer, example, None)
        )
        recipe, self._batch_size = example.recipe, example.recipe.batch_size
        is_plain_sgd = recipe.optimizer == "sgd" and not (
            recipe.momentum or recipe.l2 or recipe.proximal or recipe.corrects_drift
        )
        if (
            self._is_possible
            and is_plain_sgd
            and (first := FirstLayer.of(network))
            and _agrees(trainer, example, first)
        ):
            self.first_layer = first

    def chunks(self, rows: dict[str, int], steps: dict[str, int]) -> list[Chunk]:
        """Sites with like work go together, with the most steps first."""
        waiting, chunks = sorted(rows, key=lambda site: (-steps[site], -rows[site], site)), []
        most_rows = list(itertools.accumulate((rows[site] for site in reversed(waiting)), max))
        while waiting:
            size = most_rows[len(waiting) - 1]
            by_first_layer = self.first_layer is not None and size <= self._input_count
            room = self._room(size, steps[waiting[0]], by_first_layer) if self._is_possible else 0
            # Equal parts, so that no short chunk is left over.
            count = -(-len(waiting) // -(-len(waiting) // room)) if room else 0
            is_batched = count >= self._fewest_sites
            chunks.append(Chunk(waiting[: count if is_batched else 1], is_batched, is_batched and by_first_layer))
            del waiting[: len(chunks[-1].sites)]
        return chunks

    def _room(self, rows: int, steps: int, by_first_layer: bool) -> int:
        values = 3 * self._weights
        if by_first_layer and self.first_layer is not None:
            layer = self.first_layer.layer
            values += rows * (rows + 2 * layer.out_features) - 3 * layer.weight.numel()
        by_rows = MOST_INPUT_VALUES // (rows * self._input_count)
        by_steps = MOST_PLACES_IN_BATCHES // (steps * min(self._batch_size, rows))
        return min(MOST_SITES, self._most_values // values, by_rows, by_steps)


def _agrees(trainer: Trainer, example: Job, first: FirstLayer | None) -> bool:
    """Try both ways on two small sites of unequal size. That shows up whatever a module does that batching breaks."""
    inputs = example.rows.inputs
    is_streamed = isinstance(inputs, Tensors) and (inputs.augmented is not None or not inputs.is_in_memory)
    is_narrow = any(p.dtype not in (torch.float32, torch.float64) for p in trainer.network.trainable.values())
    if is_streamed or is_narrow or trainer.network.schema.target.task == "survival":
        return False
    rng = np.random.default_rng(0)

    def trial(count: int) -> Job:
        picked = rng.integers(len(example.rows), size=count)
        rows = Rows(inputs[picked], example.rows.targets[picked], Subjects(count))
        # Plain SGD, since Adam would blow up differences in rounding.
        recipe = msgspec.structs.replace(example.recipe, optimizer="sgd", batch_size=5)
        steps = 2 * recipe.steps_per_epoch(count)
        return replace(example, rows=rows, recipe=recipe, seed=count, steps=steps, learning_rate=TRIAL_RATE)

    jobs = [trial(8), trial(3)]
    try:
        if not _has_a_loss_for_each_row(trainer, jobs[0]):
            return False
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # torch warns where it falls back on a loop over the sites.
            together = BatchedTrainer(trainer).train(jobs, first)
        pairs = [(trainer.train(job).change, together.of_site(site).change) for site, job in enumerate(jobs)]
    except Exception:  # Any fault of the module's own comes again, and is reported, when it trains alone.
        return False
    tolerance = 0.1 if trainer.network.is_mixed else 2e-3
    has_moved = False
    for alone, batched in pairs:
        for name, change in alone.items():
            size, start = np.abs(change).max(initial=0), np.nan_to_num(np.abs(example.weights[name]), posinf=0)
            rounding = 1e-6 * start.max(initial=0) + 1e-9 if change.dtype.kind == "f" else 0
            if not np.abs(change - batched[name]).max(initial=0) <= tolerance * size + rounding:
                return False
            has_moved |= size > 100 * rounding
    return has_moved  # If nothing has, the trial shows nothing.


def _has_a_loss_for_each_row(trainer: Trainer, job: Job) -> bool:
    """A loss that averages by itself may weight its rows, which a trial on a few rows can miss."""
    loss, network = trainer.own_loss, trainer.network
    if loss is None or (type(loss) in _PLAIN_MEANS and getattr(loss, "weight", None) is None):
        return getattr(loss, "ignore_index", -1) < 0
    with torch.no_grad():
        losses = trainer.losses(
            network.module(network.as_input(job.rows.inputs[:])), network.as_tensor(job.rows.targets)
        )
    return losses.shape == (len(job.rows),)
