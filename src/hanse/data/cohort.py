"""A site's usable rows, divided into training, validation and test rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar, get_args

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from hanse.arrays import Array, Flags, Integers
from hanse.data.rows import Rows
from hanse.data.sample import Sample
from hanse.data.selection import satisfies
from hanse.errors import InputError, located
from hanse.seeds import derive_seed, generator

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = get_args(Part)
TRAIN, VALIDATION, TEST = range(3)
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["validation", "valid", "val"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Split(Generic[T]):
    train: T
    validation: T
    test: T

    def __iter__(self) -> Iterator[T]:
        return iter((self.train, self.validation, self.test))

    def __getitem__(self, part: Part) -> T:
        return {"train": self.train, "validation": self.validation, "test": self.test}[part]

    def map(self, function: Callable[[T], U]) -> "Split[U]":
        return Split(*(function(part) for part in self))


class RowCounts(Struct, frozen=True):
    train: int
    validation: int
    test: int
    subjects: dict[Part, int]


class LeftOut(Struct, frozen=True):
    """Rows."""

    without_target: int = 0
    filtered_out: int = 0
    in_rare_classes: int = 0

    def with_reasons(self) -> list[tuple[int, str]]:
        reasons = ("with no target", "failing 'data.keep'", "of a class too rare to learn")
        return [(rows, reason) for rows, reason in zip(astuple(self), reasons, strict=True) if rows]


def count_rows(split: Split[Sample] | Split[Rows]) -> RowCounts:
    subjects = {part: split[part].subjects.total for part in PARTS}
    return RowCounts(len(split.train), len(split.validation), len(split.test), subjects)


def make_cohort(
    sample: Sample, test_sample: Sample | None, site: str, seed: int, validation_fraction: float, is_stratified: bool
) -> tuple[Split[Sample], LeftOut]:
    """With `test_sample`, none of `sample` is held out for testing."""
    with located(file=sample.table.origin):
        sample, filtered_out, without_target = _usable(sample)
        if not len(sample):
            raise InputError(
                "No row is left.", evidence=f"{filtered_out} fail 'data.keep', and {without_target} have no target"
            )
        parts = _declared_parts(sample)
        if sample.data.split is None and test_sample is None:
            _hold_out(parts, TEST, sample.data.test_fraction, sample, site, seed)
        if not np.any(parts == VALIDATION):
            _hold_out(parts, VALIDATION, validation_fraction, sample, site, seed, is_stratified)
        train, validation, test = (sample.where(parts == part) for part in (TRAIN, VALIDATION, TEST))
    if test_sample is not None:
        with located(file=test_sample.table.origin):
            test, more_filtered_out, more_without_target = _usable(test_sample)
            _check_apart(sample, test)
        filtered_out, without_target = filtered_out + more_filtered_out, without_target + more_without_target
    return Split(train, validation, test), LeftOut(without_target, filtered_out)


def kept_and_labelled(sample: Sample) -> tuple[Flags, Flags]:
    """The rows that pass 'data.keep', and those that have a target."""
    data = sample.data
    kept = np.ones(len(sample), bool)
    for name, rule in data.keep.items():
        kept &= satisfies(sample.column(name), rule)
    has_target = ~sample.column(data.target).absent()
    if data.event is not None:
        has_target &= ~sample.column(data.event).absent()
    return kept, has_target


def _usable(sample: Sample) -> tuple[Sample, int, int]:
    data, (kept, has_target) = sample.data, kept_and_labelled(sample)
    usable = sample.where(kept & has_target)
    if data.subject is not None and (unnamed := usable.column(data.subject).absent()).any():
        raise InputError(
            f"Some rows have no '{data.subject}', so it is unknown whose they are.",
            evidence=usable.first_row(unnamed),
        )
    return usable, int(np.sum(~kept)), int(np.sum(kept & ~has_target))


def _declared_parts(sample: Sample) -> Integers:
    name = sample.data.split
    if name is None:
        return np.full(len(sample), TRAIN)
    labels = sample.column(name).labels()
    parts: Integers = np.array([*(SPLIT_WORDS.get(key, -1) for key in labels.keys), -1])[labels.codes]
    if np.any(parts < 0):
        raise InputError(
            f"Column '{name}' must say train, test or validation in every row.",
            evidence=sample.first_value(name, parts < 0),
        )
    _check_apart(sample.where(parts == TRAIN), sample.where(parts != TRAIN))
    _check_apart(sample.where(parts == VALIDATION), sample.where(parts == TEST))
    return parts


def _check_apart(one: Sample, other: Sample) -> None:
    name = one.data.subject
    if name is None:
        return
    first, second = one.column(name).labels(), other.column(name).labels()
    seen = {first.keys[code] for code in np.unique(first.codes)}
    shared = np.array([key in seen for key in second.keys], bool)[second.codes]
    if shared.any():
        raise InputError(
            f"One '{name}' has rows on both sides of the split, which would flatter the results.",
            evidence=other.first_value(name, shared),
        )


def _sort_keys(sample: Sample) -> list[Array]:
    columns = [sample.column(name) for name in (sample.data.target, sample.data.event) if name]
    return [column.numbers() if column.kind == "numbers" else column.labels().codes for column in columns]


def _hold_out(
    parts: Integers, part: int, fraction: float, sample: Sample, site: str, seed: int, is_stratified: bool = False
) -> None:
    """Move a share of the training rows to `part`."""
    if not fraction:
        return
    candidates = np.flatnonzero(parts == TRAIN)
    if sample.data.subject is None:
        count = min(round(fraction * len(candidates)), max(len(candidates) - 1, 0))
        random = generator(seed, "split", part, site)
        shuffled = random.permutation(candidates)
        if is_stratified and count:
            # Evenly along the sorted targets, so each class or band of values gives its share to within a row.
            ranked = shuffled[np.lexsort([key[shuffled] for key in _sort_keys(sample)])]
            shuffled = ranked[((np.arange(count) + random.random()) * len(ranked) / count).astype(np.int64)]
        parts[shuffled[:count]] = part
        return
    # The draw depends on the person alone, so someone known at two sites falls on one side at both.
    people = sample.column(sample.data.subject).labels()
    draws = np.array([derive_seed(seed, "split", part, key) / 2**63 for key in people.keys])
    parts[candidates[draws[people.codes[candidates]] < fraction]] = part
