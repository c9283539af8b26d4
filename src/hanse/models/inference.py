"""From a raw table to a prediction for each of its rows."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hanse.arrays import Array, Floats
from hanse.data.rows import check_declared_values
from hanse.data.sample import Sample, input_columns
from hanse.data.schema import ABSENT, OTHER, UNKNOWN, Category, Schema, label_positions
from hanse.data.selection import reading, role_columns, satisfies
from hanse.data.tables import Table, is_frame, read_table
from hanse.data.tensors import Tensors, as_array
from hanse.errors import InputError, did_you_mean, listed, located
from hanse.models.card import Card
from hanse.models.image_inputs import image_inputs
from hanse.models.predictions import Predictions
from hanse.models.tasks import task_for
from hanse.names import label_key, name_key
from hanse.study.settings import Data, FileOptions

# From coded inputs, and a bias for each row in place of the model's own.
Outputs = Callable[[Array | Tensors, Floats | None], Floats]


def predict(source: Any, card: Card, outputs: Outputs, site: str | None, options: FileOptions) -> Predictions:
    schema, task = card.schema, task_for(card.schema.target)
    if schema.image_size is not None:
        images, table, files = image_inputs(source, card, options)
        return Predictions(task.predictions(outputs(images, None)) | files, list(table.notes), table)
    if schema.tensor_shape is not None:
        return Predictions(task.predictions(outputs(_tensor_inputs(source, schema), None)), [], None)
    sample = Sample(_read(source, schema, card.data, options), card.data)
    with located(file=sample.table.origin):
        check_declared_values(sample, schema.columns)
        inputs = schema.encode(sample.column, len(sample))
        notes = [*sample.table.notes, *_notes_on_strange_rows(sample, schema)]
        biases = _site_biases(sample, card.site_intercepts, card.site_column, site)
    if card.site_intercepts and biases is None:
        notes.append("The shared intercept is used, as for a new site. Name a site to use its own.")
    return Predictions(task.predictions(outputs(inputs, biases)), notes, sample.table)


def _tensor_inputs(source: Any, schema: Schema) -> Array:
    inputs = None if isinstance(source, str | os.PathLike) or is_frame(source) else as_array(source)
    if inputs is None or list(inputs.shape[1:]) != schema.tensor_shape:
        raise InputError(f"This model was trained on tensors, and takes one with rows of shape {schema.tensor_shape}.")
    return inputs


def _read(source: Any, schema: Schema, data: Data, options: FileOptions) -> Table:
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    elif not is_frame(source):
        source = input_columns(as_array(source))
    how = replace(reading(data, options), expect=tuple(schema.columns))
    try:
        return read_table(source, how)
    except InputError as error:
        if not data.columns:
            raise
        # A file with no header may lack the target, which is after all what it is to be given.
        outcomes = {name_key(name) for name in role_columns(data)}
        for columns in (tuple(name for name in data.columns if name_key(name) not in outcomes), ()):
            try:
                return read_table(source, replace(how, columns=columns))
            except InputError:
                continue
        raise error


def _notes_on_strange_rows(sample: Sample, schema: Schema) -> list[str]:
    notes = []
    for feature in schema.features:
        if isinstance(feature, Category):
            positions = label_positions(sample.column(feature.column), feature.labels)
            if (unknown := positions == UNKNOWN).any():
                taken_as = OTHER if OTHER in feature.labels else feature.fill
                where = sample.first_value(feature.column, unknown)
                if unknown.sum() >= 10 and np.all(unknown | (positions == ABSENT)):
                    raise InputError(
                        f"Column '{feature.column}' has none of the model's labels: {listed(feature.labels)}.",
                        evidence=where,
                    )
                notes.append(
                    f"In {unknown.sum()} rows, '{feature.column}' has a label that the model does not know, "
                    f"which counts as '{taken_as}' ({where})."
                )
    for name, rule in sample.data.keep.items():
        if sample.table.has(name) and (outside := np.sum(~satisfies(sample.column(name), rule))):
            notes.append(
                f"{outside} rows fail the study's filter on '{name}'. The model was not trained on their like."
            )
    return notes


def _site_biases(
    sample: Sample, intercepts: Mapping[str, list[float]], site_column: str | None, site: str | None
) -> Floats | None:
    if site is not None:
        own = next((own for name, own in intercepts.items() if label_key(name) == label_key(site)), None)
        if own is None:
            raise InputError(f"The model has no intercept for a site '{site}'.{did_you_mean(site, intercepts)}")
        return np.array(own)
    if not intercepts or site_column is None or not sample.table.has(site_column):
        return None
    positions = label_positions(sample.column(site_column), list(intercepts))
    if np.any(positions < 0):
        raise InputError(
            f"Column '{site_column}' names a site that the model has no intercept for. Remove the column to use the "
            "shared intercept.",
            evidence=sample.first_value(site_column, positions < 0),
        )
    return np.array(list(intercepts.values()))[positions]
