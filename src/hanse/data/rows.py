"""Rows as a model takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hanse.arrays import Array, Flags, Integers
from hanse.data.sample import Sample
from hanse.data.schema import OTHER, UNKNOWN, Schema, Target, label_positions
from hanse.data.selection import declared_labels, matches, satisfies
from hanse.data.subjects import Subjects, join_subjects
from hanse.data.tensors import Tensors, join_inputs
from hanse.errors import InputError, located

_EVENT_WORDS = {
    **dict.fromkeys(["1", "true", "yes", "y", "dead", "deceased", "died", "event"], 1),
    **dict.fromkeys(["0", "false", "no", "n", "alive", "living", "censored"], 0),
}


@dataclass(frozen=True)
class Rows:
    inputs: Array | Tensors
    targets: Array  # Class positions, or values in the data's units, or pairs of time and event.
    subjects: Subjects

    def __len__(self) -> int:
        return len(self.targets)


def encode_rows(sample: Sample, schema: Schema) -> Rows:
    with located(file=sample.table.origin):
        check_declared_values(sample, schema.columns)
        inputs = schema.encode(sample.column, len(sample)) if sample.tensors is None else sample.tensors
        return Rows(inputs, encode_targets(sample, schema.target), sample.subjects)


def join_rows(parts: Sequence[Rows]) -> Rows:
    """Several sites' rows as one party's, for a simulation's baselines."""
    filled = [part for part in parts if len(part)] or parts[:1]
    return Rows(
        join_inputs([part.inputs for part in filled]),
        np.concatenate([part.targets for part in filled]),
        join_subjects([part.subjects for part in filled]),
    )


def check_declared_values(sample: Sample, columns: Sequence[str]) -> None:
    """Values outside what the study declares are refused, not clipped or merged."""
    for name in columns:
        labels = declared_labels(name, sample.data)
        if labels is not None:
            strays = label_positions(sample.column(name), labels) == UNKNOWN
            _refuse(sample, name, strays, "has a label that 'data.categorical' does not list")
        for pattern, (low, high) in sample.data.ranges.items():
            if matches(name, pattern):
                values = sample.column(name).numbers()
                _refuse(sample, name, (values < low) | (values > high), "has a value outside 'data.ranges'")


def encode_targets(sample: Sample, target: Target) -> Array:
    if target.task == "classification":
        return class_positions(sample, target.classes)
    check_declared_values(sample, [target.column])
    values = sample.column(target.column).numbers()
    if target.task == "count":
        _refuse(sample, target.column, (values < 0) | (values % 1 != 0), "must hold whole numbers from 0 up")
    if target.task == "survival":
        _refuse(sample, target.column, values < 0, "has a negative time")
        return np.column_stack([values, events(sample)])
    return values


def class_positions(sample: Sample, classes: list[str]) -> Integers:
    """UNKNOWN for a row in none of the classes."""
    column = sample.column(sample.data.target)
    if sample.data.positive is not None:
        return satisfies(column, sample.data.positive).astype(np.int64)
    positions = label_positions(column, classes)
    if OTHER in classes:
        positions[positions == UNKNOWN] = classes.index(OTHER)
    return positions


def events(sample: Sample) -> Flags:
    name = sample.data.event
    assert name is not None
    if sample.data.positive is not None:
        return satisfies(sample.column(name), sample.data.positive)
    labels = sample.column(name).labels()
    codes = np.array([_EVENT_WORDS.get(key, -1) for key in labels.keys], np.int64)[labels.codes]
    advice = "must be 1 for an event and 0 for none. If it is coded otherwise, name the event in 'data.positive'"
    _refuse(sample, name, codes < 0, advice)
    return np.asarray(codes == 1)


def _refuse(sample: Sample, name: str, wrong: Flags, complaint: str) -> None:
    if wrong.any():
        raise InputError(
            f"Column '{name}' {complaint}.",
            file=sample.table.origin,
            evidence=sample.first_value(name, wrong),
        )
