"""Finding the labels of a column that enough people share, without learning which site holds them."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from hanse.arrays import Flags, Integers, Named
from hanse.data.identifiers import is_free_text
from hanse.data.rows import class_positions
from hanse.data.sample import Sample
from hanse.data.schema import ABSENT, FEWEST_SITES, FEWEST_SUBJECTS, UNKNOWN, label_positions
from hanse.data.selection import matches_any
from hanse.errors import InputError, ProtocolError, listed
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice, Question
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.names import label_key, label_order
from hanse.secure import union
from hanse.secure.encoding import Field, Fields, Kind

MOST_TABLE_ROWS = 1 << 18
_INDEX_BYTES = 4

LabelsByColumn = dict[str, list[str]]


class ProposeLabels(Question, frozen=True):
    columns: list[str]
    table_rows: Annotated[int, Meta(ge=1, le=MOST_TABLE_ROWS)]

    def check(self, site: Holdings) -> None:
        site.check_values(self.columns)

    def fields(self) -> Fields:
        return {"union": Field(Kind.RESIDUE, (union.PLACES, self.table_rows, union.WIDTH))}

    def answer(self, site: Holdings) -> Named:
        items = [
            index.to_bytes(_INDEX_BYTES) + label.encode()
            for index, name in enumerate(self.columns)
            for label in _common_labels(site.cohort.train, name)
        ]
        return {"union": union.table_of((i for i in items if len(i) <= union.MOST_ITEM_BYTES), self.table_rows)}


class CountLabels(Question, frozen=True):
    labels: LabelsByColumn

    def check(self, site: Holdings) -> None:
        site.check_values(self.labels)

    def fields(self) -> Fields:
        return {name: Field(Kind.COUNT, (3, len(labels) + 1)) for name, labels in self.labels.items()}

    def answer(self, site: Holdings) -> Named:
        return {name: _tally(site.cohort.train, name, labels) for name, labels in self.labels.items()}


class CheckSpelling(Notice[None], frozen=True):
    """M and F at one site and male and female at the rest would otherwise pass as four labels."""

    shared: LabelsByColumn  # Held by more than one site.

    def apply(self, site: Holdings) -> None:
        sample = site.cohort.train
        site.check_values(self.shared)
        for name, shared in self.shared.items():
            own = _common_labels(sample, name)
            if len(own) > 1 and not np.any(label_positions(sample.column(name), shared) >= 0):
                key = "classes" if name == sample.data.target else "categorical"
                raise InputError(
                    f"Column '{name}' shares no label with any other site. Spell its labels as they do or, if "
                    f"the labels really differ, list them all in 'data.{key}'. If they stand for people, name "
                    "the column in 'data.subject'.",
                    evidence=f"here: {listed(own)}; elsewhere: {listed(shared) or 'others'}",
                )


@dataclass(frozen=True)
class Tally:
    """Pooled counts for each label of a column, and last for all other values together."""

    subjects: Integers
    sites: Integers
    mixed: Integers  # People on the smaller side of the label at their own site. Each site counts up to five.

    def hides_people(self, site_count: int) -> Flags:
        """Whether an indicator of the label would cover enough people, and not just mark out a site or two."""
        marks_many_sites = np.minimum(self.sites, site_count - self.sites) >= FEWEST_SITES
        return (self.subjects >= FEWEST_SUBJECTS) & ((self.mixed >= FEWEST_SUBJECTS) | marks_many_sites)


def propose_labels(sites: Sites, columns: list[str]) -> Program[LabelsByColumn]:
    if not columns:
        return {}
    table_rows = 16 + 2 * len(columns)
    while (items := union.read_union((yield from sites.sum(ProposeLabels(columns, table_rows)))["union"])) is None:
        table_rows *= 4
        if table_rows > MOST_TABLE_ROWS:
            raise ProtocolError("The sites' labels could not be joined.")
    spellings: list[dict[str, str]] = [{} for _ in columns]
    for item in items:
        label = item[_INDEX_BYTES:].decode()
        spellings[int.from_bytes(item[:_INDEX_BYTES])].setdefault(label_key(label), label)
    return {name: sorted(found.values(), key=label_order) for name, found in zip(columns, spellings, strict=True)}


def count_labels(sites: Sites, labels: LabelsByColumn) -> Program[dict[str, Tally]]:
    totals = (yield from sites.sum(CountLabels(labels))) if labels else {}
    return {name: Tally(*counts) for name, counts in totals.items()}


def check_spelling(sites: Sites, labels: LabelsByColumn, tallies: dict[str, Tally]) -> Program[None]:
    if labels and len(sites.names) > 1:
        shared = {
            name: [label for label, holders in zip(own, tallies[name].sites, strict=False) if holders > 1]
            for name, own in labels.items()
        }
        yield from sites.tell(CheckSpelling(shared))


def _common_labels(sample: Sample, name: str) -> list[str]:
    column = sample.column(name)
    is_declared = name == sample.data.target or matches_any(name, sample.data.categorical)
    if not is_declared and is_free_text(column):
        return []
    labels = column.labels()
    holders = sample.subjects.count_by(labels.codes, len(labels.keys))
    return [labels.texts[code] for code in np.flatnonzero(holders >= FEWEST_SUBJECTS)]


def _tally(sample: Sample, name: str, labels: list[str]) -> Integers:
    is_target = name == sample.data.target
    positions = class_positions(sample, labels) if is_target else label_positions(sample.column(name), labels)
    positions[positions == UNKNOWN] = len(labels)
    subjects = sample.subjects.count_by(positions, len(labels) + 1)
    others = sample.subjects.count(positions != ABSENT) - subjects
    if sample.subjects.codes is not None:  # Someone with several labels is on both sides.
        others = np.array([sample.subjects.count((positions != ABSENT) & (positions != p)) for p in range(len(others))])
    return np.array([subjects, subjects > 0, np.minimum(np.minimum(subjects, others), FEWEST_SUBJECTS)], np.int64)
