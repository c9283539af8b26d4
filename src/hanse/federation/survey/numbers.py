"""Pooled means and standard deviations of columns."""

import numpy as np

from hanse.arrays import Floats, Named
from hanse.data.identifiers import likely_code_for_missing, observed
from hanse.data.oddities import Moments
from hanse.data.rows import check_declared_values
from hanse.data.sample import Sample
from hanse.data.schema import FEWEST_SUBJECTS
from hanse.errors import InputError
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Question
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.secure.encoding import Field, Fields, Kind

_FIRST_ROWS = 200  # Enough to show variety in nearly every column, with no sort of the rest.


class Totals(Question, frozen=True):
    columns: list[str]

    def check(self, site: Holdings) -> None:
        site.check_values(self.columns)

    def fields(self) -> Fields:
        return {
            "values": Field(Kind.COUNT, (len(self.columns),)),
            "sums": Field(Kind.EXACT, (len(self.columns),)),
        }

    def answer(self, site: Holdings) -> Named:
        site.rows_are_fixed = True
        sample, counts, sums = site.cohort.train, [], []
        check_declared_values(sample, self.columns)
        for name in self.columns:
            values = numbers_in(sample, name)
            counts.append(len(values))
            sums.append(values.sum())
            if (code := likely_code_for_missing(values)) is not None:
                site.notes.append(
                    f"'{name}' holds {code}, far from its other values. If that means missing, "
                    "list it in 'data.missing'."
                )
        return {"values": np.array(counts), "sums": np.array(sums)}


class Squares(Question, frozen=True):
    """About the pooled means, which keeps the variance exact however large the mean is."""

    means: dict[str, float]

    def check(self, site: Holdings) -> None:
        site.check_values(self.means)

    def fields(self) -> Fields:
        return {"squares": Field(Kind.EXACT, (len(self.means),))}

    def answer(self, site: Holdings) -> Named:
        centered = (numbers_in(site.cohort.train, name) - mean for name, mean in self.means.items())
        return {"squares": np.array([values @ values for values in centered])}


def pooled_moments(sites: Sites, columns: list[str]) -> Program[dict[str, Moments]]:
    if not columns:
        return {}
    totals = yield from sites.sum(Totals(columns))
    means = dict(zip(columns, (totals["sums"] / totals["values"]).tolist(), strict=True))
    deviations = np.sqrt((yield from sites.sum(Squares(means)))["squares"] / totals["values"])
    return {
        name: Moments(int(values), means[name], float(deviation))
        for name, values, deviation in zip(columns, totals["values"], deviations, strict=True)
    }


def numbers_in(sample: Sample, name: str) -> Floats:
    """The values that are not missing."""
    column = sample.column(name)
    if column.kind in ("text", "dates"):
        raise InputError(
            f"Column '{name}' holds {column.kind} here, where the study or other sites have numbers. "
            "Code it the same way at every site.",
            evidence=sample.first_value(name, ~column.absent()),
        )
    return observed(column)


def people_off_the_mode(sample: Sample, name: str) -> int:
    """People whose value is not the commonest one. Exact only up to five."""
    numbers_in(sample, name)
    values = sample.column(name).numbers()
    for rows in (_FIRST_ROWS, len(values)):
        subjects, present = sample.subjects.first(rows), ~np.isnan(values[:rows])
        distinct, codes = np.unique(values[:rows], return_inverse=True)
        mode = subjects.count_by(np.where(present, codes, -1), len(distinct) + 1).argmax()
        people = subjects.count(present & (codes != mode))
        if people >= FEWEST_SUBJECTS:
            break
    return people


def has_three_values(sample: Sample, name: str) -> bool:
    values = numbers_in(sample, name)
    return any(len(np.unique(run)) > 2 for run in (values[:_FIRST_ROWS], values))
