"""Each site holds its own columns against the other sites', from figures that are already open. It sends nothing."""

from collections.abc import Collection, Iterator

import numpy as np
from msgspec import Struct

from hanse.data.identifiers import observed
from hanse.data.oddities import Company, Moments, odd_labels, odd_numbers
from hanse.data.rows import class_positions
from hanse.data.sample import Sample
from hanse.data.schema import FEWEST_SUBJECTS, Category, Number, Schema, label_positions
from hanse.errors import listed
from hanse.federation.survey.findings import Findings
from hanse.study.settings import Simulation

MOST_IN_FULL = 3


class Pooled(Struct, frozen=True):
    """Of the training rows, for the columns and labels that the model uses. No count is under five."""

    moments: dict[str, Moments]
    people: dict[str, dict[str, int]]  # By column and label.
    sites: int
    largest_sites: list[int]  # The rows of the two largest.


def pooled_figures(schema: Schema, findings: Findings, rows: Collection[int]) -> Pooled:
    numeric = [schema.target.column, *(feature.column for feature in schema.features if isinstance(feature, Number))]
    labelled = {feature.column: feature.labels for feature in schema.features if isinstance(feature, Category)}
    moments = {name: findings.moments[name] for name in numeric if name in findings.moments}
    people = {
        name: {label: count for label in labels if (count := findings.people[name].get(label, 0)) >= FEWEST_SUBJECTS}
        for name, labels in ({schema.target.column: schema.target.classes} | labelled).items()
        if labels
    }
    largest = [count for count in sorted(rows, reverse=True)[:2] if count >= FEWEST_SUBJECTS]
    return Pooled(moments, people, len(rows), largest)


def compare(sample: Sample, schema: Schema, pooled: Pooled, simulation: Simulation) -> list[str]:
    """Notes for the site's own eyes, the target's first."""
    if not 0 < len(sample) < schema.training_rows:
        return []
    others = [*pooled.largest_sites, 0, 0]
    largest = others[1] if others[0] == len(sample) else others[0]
    is_dealt = bool(simulation.classes_per_site or simulation.dirichlet or simulation.target_ranges)
    company = Company(pooled.sites - 1, largest / (schema.training_rows - len(sample)), is_dealt)
    found = [(name, oddity) for name, oddity in _oddities(sample, schema, pooled, company) if oddity]
    notes = [f"'{name}' {oddity}" for name, oddity in found[:MOST_IN_FULL]]
    if more := [name for name, _ in found[MOST_IN_FULL:]]:
        notes.append(f"Also check the units and codes of {listed(more)}.")
    return notes


def _oddities(sample: Sample, schema: Schema, pooled: Pooled, company: Company) -> Iterator[tuple[str, str | None]]:
    target = schema.target
    for name in (target.column, *schema.columns):
        if name in pooled.moments:
            column = sample.column(name)
            values = observed(column)
            people = len(values) if sample.subjects.codes is None else sample.subjects.count(~column.absent())
            yield name, odd_numbers(values, people, pooled.moments[name], company)
        elif (counts := pooled.people.get(name)) and not (company.is_dealt and name == target.column):
            labels, is_target = list(counts), name == target.column
            positions = class_positions(sample, labels) if is_target else label_positions(sample.column(name), labels)
            own = sample.subjects.count_by(positions, len(labels))
            shown = ["negative", "positive"] if is_target and sample.data.positive is not None else labels
            yield name, odd_labels(shown, own, np.array(list(counts.values())), company)
