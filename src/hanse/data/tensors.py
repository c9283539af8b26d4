"""Inputs that are ready for a model: arrays, tensors or a torch Dataset. Torch itself is not imported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hanse.arrays import Array, Integers
from hanse.errors import InputError
from hanse.seeds import derive_seed
from hanse.study.code import running_users_code


@dataclass(frozen=True)
class Tensors:
    """Some rows of a source that is shared, never copied. A Dataset is read a batch at a time."""

    fetch: Callable[[Any], Array]
    rows: Integers
    row_shape: tuple[int, ...]
    dtype: str
    is_in_memory: bool = False  # As an array that `fetch` only indexes, by a slice too.
    augmented: Callable[[Integers, int], Array] | None = None  # Like `fetch`, for training, given a seed.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Integers | slice) -> Array:
        wanted = self.rows[rows]
        if self.is_in_memory and isinstance(rows, slice) and len(wanted) and np.all(np.diff(wanted) == 1):
            return self.fetch(slice(wanted[0], wanted[-1] + 1))  # A view.
        return self.fetch(wanted)

    def take(self, rows: Integers) -> "Tensors":
        return replace(self, rows=self.rows[rows])


def for_training(inputs: Array | Tensors, rows: Integers, seed: int) -> Array:
    if isinstance(inputs, Tensors) and inputs.augmented is not None:
        return inputs.augmented(inputs.rows[rows], seed)
    return inputs[rows]


def join_inputs(parts: Sequence[Array | Tensors]) -> Array | Tensors:
    first = parts[0]
    if not isinstance(first, Tensors):
        return np.concatenate([part[:] for part in parts])
    if all(isinstance(part, Tensors) and part.fetch is first.fetch for part in parts):
        return replace(first, rows=np.concatenate([part.rows for part in parts if isinstance(part, Tensors)]))
    starts = np.cumsum([0, *map(len, parts)])

    def fetch(rows: Integers, seed: int | None = None) -> Array:
        batch = np.empty((len(rows), *first.row_shape), first.dtype)
        owners = np.searchsorted(starts, rows, side="right") - 1
        for owner in np.unique(owners).tolist():
            part, own = parts[owner], rows[owners == owner] - starts[owner]
            batch[owners == owner] = part[own] if seed is None else for_training(part, own, derive_seed(seed, owner))
        return batch

    augmented = None if first.augmented is None else fetch
    return Tensors(fetch, np.arange(starts[-1]), first.row_shape, first.dtype, augmented=augmented)


def as_array(values: Any) -> Array:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values
    return np.asarray(values)


def inputs_and_targets(source: Any) -> tuple[Tensors, Array]:
    source = getattr(source, "tensors", source)  # A TensorDataset is a pair already.
    if not isinstance(source, tuple):
        return _from_dataset(source)
    if len(source) != 2:
        raise InputError("Give tensors as a pair: (inputs, targets).")
    inputs, targets = (as_array(part) for part in source)
    if not (inputs.ndim and targets.ndim and len(inputs) == len(targets)):
        raise InputError("The inputs and the targets must have the same number of rows.")
    if inputs.dtype.kind not in "biuf" or not np.isfinite([inputs.min(initial=0), inputs.max(initial=0)]).all():
        raise InputError("The inputs must all be finite numbers. A data frame may have missing values.")
    return Tensors(inputs.__getitem__, np.arange(len(inputs)), inputs.shape[1:], inputs.dtype.name, True), targets


def _from_dataset(dataset: Any) -> tuple[Tensors, Array]:
    failure = "The Dataset must have a length, and give (input, target) pairs of one shape"

    def fetch(rows: Integers) -> Array:
        with running_users_code(failure):
            return np.stack([as_array(dataset[row][0]) for row in rows.tolist()])

    with running_users_code(failure):
        targets = np.stack([as_array(dataset[row][1]) for row in range(len(dataset))])
    first = fetch(np.arange(1))
    return Tensors(fetch, np.arange(len(targets)), first.shape[1:], first.dtype.name), targets
