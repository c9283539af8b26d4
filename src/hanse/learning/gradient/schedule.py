"""Which rows are in which batch. A site's batches depend on its own seed alone, however many are drawn at once."""

from collections.abc import Sequence

import numpy as np

from hanse.arrays import Array, Integers
from hanse.learning.gradient.recipe import Recipe

NO_ROW = -1


def schedule(recipe: Recipe, row_counts: Sequence[int], step_counts: Sequence[int], seeds: Sequence[int]) -> Integers:
    """Rows by site, step and place in the batch. NO_ROW fills short batches, and the steps after a site's last."""
    rows = np.array(row_counts)[:, None]
    per_epoch = np.array([recipe.steps_per_epoch(count) for count in row_counts])[:, None]
    steps = np.array(step_counts)[:, None]
    epoch, batch = np.divmod(np.arange(steps.max()), per_epoch)
    starts = batch * recipe.batch_size
    sizes = np.where(batch == per_epoch - 1, rows - starts, recipe.batch_size) * (np.arange(steps.max()) < steps)
    places = np.arange(sizes.max())
    is_filled = places < sizes[:, :, None]

    orders = _shuffles(np.array(seeds, np.uint64), int(((steps - 1) // per_epoch).max()) + 1, rows)
    sites, epoch = np.arange(len(rows))[:, None, None], np.minimum(epoch, orders.shape[1] - 1)[:, :, None]
    return np.where(is_filled, orders[sites, epoch, (starts[:, :, None] + places) * is_filled], NO_ROW)


def _shuffles(seeds: Array, epochs: int, rows: Integers) -> Integers:
    """By site and epoch. Rows are sorted by a hash (SplitMix64), since a generator for each site would be slow."""
    places = np.arange(rows.max(), dtype=np.uint64)
    counters = (np.arange(epochs, dtype=np.uint64)[:, None] << np.uint64(32)) + places
    keys = seeds[:, None, None] + counters * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    # The row's number rides in the low bits, as a plain sort is several times quicker than an argsort.
    low_bits = np.uint64((1 << 32) - 1)
    keys = np.where((places < rows.astype(np.uint64))[:, None, :], keys & ~low_bits, ~low_bits) | places
    keys.sort()
    return (keys & low_bits).astype(np.int64)
