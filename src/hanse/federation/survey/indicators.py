"""Indicators that nearly coincide. The difference of their cross-products would be a few people's rows, or a site's."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from hanse.arrays import Flags, Named
from hanse.data.sample import Sample
from hanse.data.schema import FEWEST_SITES, FEWEST_SUBJECTS, Category, Feature, Missing, Number
from hanse.errors import ProtocolError
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Question
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.federation.survey.findings import Findings
from hanse.federation.survey.numbers import has_three_values
from hanse.secure.encoding import Field, Fields, Kind


class Indicator(Struct, frozen=True):
    feature: Feature  # A Number only if it has two values.
    label: int = 0  # Its place, in a Category.


class PairsApart(Question, frozen=True):
    """For each pair: people on the smaller side of 'the two differ' (up to five a site), and sites where most do."""

    indicators: list[Indicator]

    def check(self, site: Holdings) -> None:
        site.check_values({indicator.feature.column for indicator in self.indicators})
        numbers = [indicator.feature.column for indicator in self.indicators if isinstance(indicator.feature, Number)]
        if any(has_three_values(site.cohort.train, name) for name in numbers):
            raise ProtocolError("Only a number with two values is an indicator.")

    def fields(self) -> Fields:
        pairs = len(self.indicators) * (len(self.indicators) - 1) // 2
        return {"mixed": Field(Kind.COUNT, (pairs,)), "opposed": Field(Kind.COUNT, (pairs,))}

    def answer(self, site: Holdings) -> Named:
        sample = site.cohort.train
        flags, shares = _flags(sample, self.indicators), sample.subjects.shares
        each, both = shares @ flags, (flags.T * shares) @ flags
        apart = (each[:, None] + each - 2 * both)[np.tri(len(each), k=-1, dtype=bool)]
        smaller = np.minimum(apart, shares.sum() - apart)
        # Rounded down, so that shares of people never pass as five, but not to nothing.
        mixed = np.where(smaller > 1e-6, np.clip(smaller + 1e-6, 1, FEWEST_SUBJECTS), 0)
        return {"mixed": mixed.astype(np.int64), "opposed": (2 * apart > shares.sum()).astype(np.int64)}


def keep_apart(
    sites: Sites, features: list[Feature], two_valued: set[str], findings: Findings
) -> Program[list[Feature]]:
    """Of two indicators that are too close the later one goes, so missing-value flags should come last."""
    while True:
        indicators = [
            Indicator(feature, label)
            for feature in features
            if not isinstance(feature, Number) or feature.column in two_valued
            for label in range(len(feature.labels) if isinstance(feature, Category) else 1)
        ]
        if len({id(indicator.feature) for indicator in indicators}) < 2:
            return features
        clashing = yield from _clashing(sites, indicators)
        reduced = [
            _without(feature, [i.label for i in clashing if i.feature is feature], findings) for feature in features
        ]
        features = [feature for feature in reduced if feature is not None]
        # Merging labels makes new indicators, which must be checked in their turn.
        if not any(isinstance(indicator.feature, Category) for indicator in clashing):
            return features


def _clashing(sites: Sites, indicators: list[Indicator]) -> Program[list[Indicator]]:
    totals = yield from sites.sum(PairsApart(indicators))
    mixed, opposed = np.zeros((2, len(indicators), len(indicators)), np.int64)
    below = np.tri(len(indicators), k=-1, dtype=bool)
    mixed[below], opposed[below] = totals["mixed"], totals["opposed"]
    fewer_sites = np.minimum(opposed, len(sites.rows("train")) - opposed)
    is_safe = (mixed >= FEWEST_SUBJECTS) | (fewer_sites >= FEWEST_SITES)
    is_same = (mixed == 0) & (fewer_sites == 0)  # Harmless, but a second such flag would add nothing.
    kept = np.zeros(len(indicators), bool)
    for index, indicator in enumerate(indicators):
        fine = is_safe[index] if isinstance(indicator.feature, Missing) else is_safe[index] | is_same[index]
        kept[index] = fine[kept].all()
    return [indicator for indicator, is_kept in zip(indicators, kept, strict=True) if not is_kept]


def _without(feature: Feature, labels: list[int], findings: Findings) -> Feature | None:
    if not labels:
        return feature
    why = "would differ from another indicator by only a few people or a site"
    if isinstance(feature, Category):
        left = [label for place, label in enumerate(feature.labels) if place not in labels]
        if feature.fill in left and len(left) > 1:
            findings.remarks.append(f"Some labels of '{feature.column}' are merged with others, as they {why}.")
            return replace(feature, labels=left)
    if not isinstance(feature, Missing):
        findings.leave_out([feature.column], f"its values {why}")
    return None


def _flags(sample: Sample, indicators: list[Indicator]) -> Flags:
    flags = np.empty((len(sample), len(indicators)), bool, order="F")
    for index, indicator in enumerate(indicators):
        feature, column = indicator.feature, sample.column(indicator.feature.column)
        if isinstance(feature, Category):
            if index == 0 or indicators[index - 1].feature != feature:
                positions = feature.positions(column)
            flags[:, index] = positions == indicator.label
        else:
            flags[:, index] = column.absent() if isinstance(feature, Missing) else column.numbers() > feature.fill
    return flags
