"""Grouping one file's rows by site."""

import numpy as np

from hanse.arrays import Integers
from hanse.data.sample import Sample
from hanse.data.schema import label_positions
from hanse.errors import InputError
from hanse.names import label_order
from hanse.seeds import generator
from hanse.study.study import MOST_NAME_LENGTH

MOST_SITES = 100_000


def by_column(sample: Sample, column: str) -> dict[str, Sample]:
    labels = sample.table.column(column).labels()
    if np.any(labels.codes < 0):
        raise InputError(f"Some rows have no '{column}', so no site.", evidence=sample.first_row(labels.codes < 0))
    if len(labels.keys) > min(MOST_SITES, max(len(sample) // 2, 1)):
        raise InputError(f"Column '{column}' has {len(labels.keys):,} different values, too many to be sites.")
    if (too_long := np.array([len(text) > MOST_NAME_LENGTH for text in labels.texts])[labels.codes]).any():
        raise InputError(f"A site's name may have {MOST_NAME_LENGTH} characters.", evidence=sample.first_row(too_long))
    parts = dict(zip(labels.texts, grouped(sample, labels.codes, len(labels.keys)), strict=True))
    return {name: parts[name] for name in sorted(parts, key=label_order) if len(parts[name])}


def at_random(sample: Sample, names: list[str], seed: int) -> dict[str, Sample]:
    """Equal numbers of people. A person's rows go to one site."""
    subjects = sample.subjects
    sites = generator(seed, "partition").permutation(subjects.total) % len(names)
    owners = sites if subjects.codes is None else sites[subjects.codes]
    return dict(zip(names, grouped(sample, owners, len(names)), strict=True))


def numbered_sites(count: int) -> list[str]:
    return [f"site-{number + 1}" for number in range(count)]


def own_rows(sample: Sample, column: str | None, site: str) -> Sample:
    """A real site may hold the file that a simulation divides. It then uses only the rows under its name."""
    if column is None or not sample.table.has(column):
        return sample
    is_own = label_positions(sample.table.column(column), [site]) >= 0
    return sample.where(is_own) if is_own.any() else sample


def grouped(sample: Sample, owners: Integers, count: int) -> list[Sample]:
    ends = np.cumsum(np.bincount(owners, minlength=count))
    return [sample.take(rows) for rows in np.split(np.argsort(owners, kind="stable"), ends[:-1])]
