"""The errors that a simulation can put into a site's rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from hanse.arrays import Array, Flags, Integers
from hanse.data.cohort import Split
from hanse.data.identifiers import MOST_LIKELY_CLASSES
from hanse.data.sample import Sample
from hanse.errors import InputError, listed, located
from hanse.names import label_key, label_text
from hanse.seeds import generator
from hanse.study.settings import Corruption, Settings


def corruptions_of(site: str, settings: Settings) -> list[Corruption]:
    return [how for how in settings.simulation.corruption if label_key(site) in map(label_key, how.sites)]


def corrupted(cohort: Split[Sample], site: str, settings: Settings) -> Split[Sample]:
    """The test rows stay clean."""
    for number, how in enumerate(corruptions_of(site, settings)):
        random = generator(settings.seed, "corruption", site, number)
        with located(file=cohort.train.table.origin):
            spoil = _spoiler(cohort.train, how, random)
            train, validation = (
                spoil(sample, random.permutation(len(sample)) < round(how.share * len(sample)))
                if len(sample)
                else sample
                for sample in (cohort.train, cohort.validation)
            )
        cohort = Split(train, validation, cohort.test)
    return cohort


def _spoiler(train: Sample, how: Corruption, random: np.random.Generator) -> Callable[[Sample, Flags], Sample]:
    name = how.column or train.data.target
    if how.mode == "flip-image":
        return _mirrored
    if how.mode == "wrong-unit":
        return lambda sample, rows: _with_numbers(sample, name, rows, sample.column(name).numbers() * (how.factor or 1))
    labels = train.column(name).labels()
    if how.mode != "shuffle-labels":
        recoding = _recoding(how, name, list(labels.texts))
        return lambda sample, rows: _with_labels(
            sample, name, rows, [recoding.get(label_key(t), t) for t in _texts(sample, name)]
        )
    if not _is_quantity(train, name):
        return lambda sample, rows: _with_labels(sample, name, rows, random.choice(labels.texts, len(rows)).tolist())
    values = train.column(name).numbers()
    low, high, is_whole = values.min(), values.max(), not np.any(values % 1)
    draw = partial(random.integers, low, high + 1) if is_whole else partial(random.uniform, low, high)
    return lambda sample, rows: _with_numbers(sample, name, rows, np.asarray(draw(len(rows))))


def _is_quantity(sample: Sample, name: str) -> bool:
    data, column = sample.data, sample.column(name)
    if data.task or data.event or data.classes or data.positive is not None or sample.has_class_indices:
        return data.event is not None or data.task in ("regression", "count")
    return column.kind == "numbers" and len(column.labels().keys) > MOST_LIKELY_CLASSES


def _recoding(how: Corruption, name: str, found: list[str]) -> dict[str, str]:
    if how.from_ is None or how.to is None:
        if len(found) != 2:
            raise InputError(
                f"'{how.mode}' needs 'from' and 'to', since '{name}' does not have just two values here.",
                evidence=f"it has {listed(found)}",
            )
        return {label_key(found[0]): found[1], label_key(found[1]): found[0]}
    one, other = label_text(how.from_), label_text(how.to)
    recoding = {label_key(one): other} | ({label_key(other): one} if how.mode == "swap-codes" else {})
    if recoding.keys().isdisjoint(map(label_key, found)):
        raise InputError(
            f"'{how.mode}' would change nothing: no '{name}' here is '{one}'.", evidence=f"it has {listed(found)}"
        )
    return recoding


def _texts(sample: Sample, name: str) -> list[str]:
    labels = sample.column(name).labels()
    texts: list[str] = np.array([*labels.texts, ""], object)[labels.codes].tolist()
    return texts


def _with_labels(sample: Sample, name: str, rows: Flags, texts: list[str]) -> Sample:
    cells = [new if is_spoilt else old for old, new, is_spoilt in zip(_texts(sample, name), texts, rows, strict=True)]
    return sample.with_cells(name, pl.Series(cells, dtype=pl.String))


def _with_numbers(sample: Sample, name: str, rows: Flags, values: Array) -> Sample:
    return sample.with_cells(name, pl.Series(np.where(rows, values, sample.column(name).numbers()), nan_to_null=True))


def _mirrored(sample: Sample, rows: Flags) -> Sample:
    tensors = sample.tensors
    if tensors is None or len(tensors.row_shape) < 2:
        raise InputError("'flip-image' needs images, and a model that takes them as such.")
    spoilt, augmented = tensors.rows[rows], tensors.augmented

    def mirror(batch: Array, wanted: Integers) -> Array:
        is_spoilt = np.isin(wanted, spoilt).reshape(-1, *[1] * len(tensors.row_shape))
        return np.where(is_spoilt, batch[..., ::-1], batch)

    if tensors.is_in_memory:
        whole = mirror(tensors[:], tensors.rows)
        return replace(sample, tensors=replace(tensors, fetch=whole.__getitem__, rows=np.arange(len(whole))))
    return replace(
        sample,
        tensors=replace(
            tensors,
            fetch=lambda wanted: mirror(tensors.fetch(wanted), wanted),
            augmented=augmented and (lambda wanted, seed: mirror(augmented(wanted, seed), wanted)),
        ),
    )
