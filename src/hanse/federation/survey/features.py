"""Agreeing on the features: which columns are safe to use, and how each is coded."""

import numpy as np

from hanse.arrays import Named
from hanse.data.identifiers import (
    FEWEST_ROWS_TO_JUDGE,
    Content,
    are_distinct_whole_numbers,
    content_of,
    observed,
)
from hanse.data.sample import Sample
from hanse.data.schema import FEWEST_SITES, FEWEST_SUBJECTS, OTHER, Category, Feature, Missing, Number
from hanse.data.selection import declared_labels, is_pattern, matches_any
from hanse.errors import InputError
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Program, Question
from hanse.federation.sites import Sites
from hanse.federation.survey import findings as reasons
from hanse.federation.survey.findings import Findings
from hanse.federation.survey.labels import Tally, check_spelling, count_labels, propose_labels
from hanse.federation.survey.numbers import numbers_in, pooled_moments
from hanse.secure.encoding import Field, Fields, Kind
from hanse.study.settings import Data

_FIRST_ROWS = 200  # Enough to show variety in nearly every column, with no sort of the rest.


class Contents(Question, frozen=True):
    """How many sites take each column for each kind of content."""

    columns: list[str]

    def fields(self) -> Fields:
        count = len(self.columns)
        return {"votes": Field(Kind.COUNT, (count, len(Content))), "opinions": Field(Kind.COUNT, (count, 3))}

    def answer(self, site: Holdings) -> Named:
        votes, opinions = np.zeros((len(self.columns), len(Content)), np.int64), []
        for index, name in enumerate(self.columns):
            column = site.cohort.train.column(name)
            content = content_of(column)
            votes[index, content] = 1
            can_judge = content is Content.IDENTIFIERS or np.sum(~column.absent()) >= FEWEST_ROWS_TO_JUDGE
            is_distinct = can_judge and column.kind == "numbers" and are_distinct_whole_numbers(observed(column))
            is_text_identifier = content is Content.IDENTIFIERS and column.kind == "text"
            opinions.append([can_judge, is_distinct, is_text_identifier])
        return {"votes": votes, "opinions": np.array(opinions, np.int64)}


class Presence(Question, frozen=True):
    """For each column, counts of people that decide what else may be asked. Each site counts up to five."""

    numeric: list[str]
    labelled: list[str]

    def fields(self) -> Fields:
        count = len(self.numeric) + len(self.labelled)
        shapes = {
            "observed": count,
            "sites": count,
            "missing": count,
            "mixed": count,
            "varied": len(self.numeric),
        }
        return {name: Field(Kind.COUNT, (size,)) for name, size in shapes.items()}

    def answer(self, site: Holdings) -> Named:
        sample = site.cohort.train
        varied = [_people_off_the_mode(sample, name) for name in self.numeric]
        absences = (sample.column(name).absent() for name in [*self.numeric, *self.labelled])
        present, missing = np.array([[sample.subjects.count(f) for f in (~absent, absent)] for absent in absences]).T
        counts = {
            "observed": present,
            "missing": missing,
            "mixed": np.minimum(present, missing),
            "varied": varied,
        }
        capped = {name: np.minimum(people, FEWEST_SUBJECTS).astype(np.int64) for name, people in counts.items()}
        return {**capped, "sites": (present > 0).astype(np.int64)}


class MissingApart(Question, frozen=True):
    """For each pair of columns, the people who miss one and not the other. Each site counts up to five."""

    columns: list[str]

    def fields(self) -> Fields:
        return {"people": Field(Kind.COUNT, (len(self.columns), len(self.columns)))}

    def answer(self, site: Holdings) -> Named:
        sample = site.cohort.train
        absent = np.column_stack([sample.column(name).absent() for name in self.columns])
        shares = sample.subjects.shares
        incomplete = absent.any(axis=1)
        one_way = (absent[incomplete].T * shares[incomplete]) @ ~absent[incomplete]
        return {"people": np.minimum(one_way + one_way.T + 1e-9, FEWEST_SUBJECTS).astype(np.int64)}


def agree_on_features(sites: Sites, data: Data, columns: list[str], findings: Findings) -> Program[list[Feature]]:
    numeric, labelled = yield from _sort_by_content(sites, data, columns, findings)
    features: list[Feature] = []
    if numeric or labelled:
        totals = yield from sites.sum(Presence(numeric, labelled))
        observed_by, holders, missing, mixed = (
            dict(zip([*numeric, *labelled], totals[key], strict=True))
            for key in ("observed", "sites", "missing", "mixed")
        )
        fewest_holders = 2 if len(sites.names) >= FEWEST_SITES else 1
        findings.leave_out([name for name in holders if holders[name] < fewest_holders], reasons.ONE_SITE)
        findings.leave_out([name for name in holders if observed_by[name] < FEWEST_SUBJECTS], reasons.EMPTY)
        usable = [name for name in columns if name not in findings.left_out]
        varied = {name: people >= FEWEST_SUBJECTS for name, people in zip(numeric, totals["varied"], strict=True)}

        features += yield from _numbers(sites, data, {name: varied[name] for name in usable if name in varied})
        features += yield from _categories(sites, data, [name for name in usable if name not in varied], findings)
        coded = {feature.column for feature in features}
        findings.imputed = [name for name in usable if name in coded and missing[name]]
        features += yield from _missing_flags(sites, [name for name in usable if mixed[name] >= FEWEST_SUBJECTS])
        _remark_on_coding(usable, features, coded, findings)
    if not features:
        raise InputError(" ".join(["No column is left to learn from.", *findings.notes()]))
    places = {name: place for place, name in enumerate(columns)}
    return sorted(features, key=lambda feature: places[feature.column])


def _sort_by_content(
    sites: Sites, data: Data, columns: list[str], findings: Findings
) -> Program[tuple[list[str], list[str]]]:
    labelled = [name for name in columns if matches_any(name, data.categorical)]
    undeclared = [name for name in columns if not matches_any(name, data.categorical)]
    if not undeclared:
        return [], labelled
    totals = yield from sites.sum(Contents(undeclared))
    numeric, suspects, named = [], [], [name for name in data.features or () if not is_pattern(name)]
    for name, votes, opinions in zip(undeclared, totals["votes"], totals["opinions"], strict=True):
        judges, distinct, text_identifiers = opinions
        is_identifier = 2 * votes[Content.IDENTIFIERS] >= max(judges, 1)
        has_numbers = votes[Content.NUMBERS] or votes[Content.IDENTIFIERS] > text_identifiers
        if votes[Content.DATES]:
            findings.leave_out([name], reasons.DATES)
        elif is_identifier and not matches_any(name, named):
            findings.leave_out([name], reasons.IDENTIFIERS)
        elif has_numbers:
            numeric.append(name)
            suspects += [name] if distinct == judges > 0 and not matches_any(name, named) else []
        else:
            labelled.append(name)
    findings.remark_on(
        suspects,
        "No two rows at a site share a value of {}. If one is an identifier, list it in 'data.ignore'.",
    )
    return numeric, labelled


def _numbers(sites: Sites, data: Data, varied: dict[str, bool]) -> Program[list[Number]]:
    # What is constant within each site may still differ between them, as a scanner's field strength does.
    doubtful = [name for name, is_varied in varied.items() if not is_varied]
    tallies = yield from count_labels(sites, (yield from propose_labels(sites, doubtful)))
    safe = [name for name in varied if name not in tallies or _differs_at_many_sites(tallies[name])]
    moments = yield from pooled_moments(sites, safe)
    return [
        Number(name, mean, mean, deviation or 1.0) if data.scale else Number(name, mean, 0.0, 1.0)
        for name, (_, mean, deviation) in moments.items()
    ]


def _differs_at_many_sites(tally: Tally) -> bool:
    """Whether enough people and sites hold some other value than the one that most sites hold."""
    usual = np.argmax(tally.sites)
    return bool(
        np.delete(tally.subjects, usual).sum() >= FEWEST_SUBJECTS
        and np.delete(tally.sites, usual).sum() >= FEWEST_SITES
    )


def _categories(sites: Sites, data: Data, columns: list[str], findings: Findings) -> Program[list[Category]]:
    declared = {name: own for name in columns if (own := declared_labels(name, data))}
    proposed = yield from propose_labels(sites, [name for name in columns if name not in declared])
    labels, site_count = declared | proposed, len(sites.rows("train"))
    tallies = yield from count_labels(sites, labels)
    safe = {
        name: [label for label, hides in zip(own, tallies[name].hides_people(site_count), strict=False) if hides]
        for name, own in labels.items()
    }
    yield from check_spelling(sites, {name: own for name, own in proposed.items() if safe[name]}, tallies)
    tallies |= yield from count_labels(sites, {name: own for name, own in safe.items() if own != labels[name]})

    categories = []
    for name, own in safe.items():
        tally = tallies[name]
        has_other = bool(tally.hides_people(site_count)[-1])
        if own and len(own) + has_other >= 2:
            fill = own[np.argmax(tally.subjects[:-1])]
            categories.append(Category(name, [*own, OTHER] if has_other else own, fill))
            if tally.subjects[-1]:
                merged_into = OTHER if has_other else fill
                findings.remarks.append(f"Labels of '{name}' that are too rare to name count as '{merged_into}'.")
    return categories


def _missing_flags(sites: Sites, columns: list[str]) -> Program[list[Missing]]:
    """Two flags that differ in a few rows would give those rows away, so only the first of them is kept."""
    if len(columns) < 2:
        return [Missing(name) for name in columns]
    apart = (yield from sites.sum(MissingApart(columns)))["people"]
    kept: list[int] = []
    for index in range(len(columns)):
        if np.all(apart[index, kept] >= FEWEST_SUBJECTS):
            kept.append(index)
    return [Missing(columns[index]) for index in kept]


def _remark_on_coding(usable: list[str], features: list[Feature], coded: set[str], findings: Findings) -> None:
    flagged = {feature.column for feature in features if isinstance(feature, Missing)}
    findings.leave_out([name for name in usable if name not in coded | flagged], reasons.UNVARIED)
    findings.remark_on(
        [name for name in usable if name in flagged - coded],
        "Of {}, only whether a value is missing is used.",
    )
    findings.remark_on(
        [name for name in findings.imputed if name not in flagged],
        "Missing values of {} are filled in, with no indicator: one would single out a few people or a site.",
    )


def _people_off_the_mode(sample: Sample, name: str) -> int:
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
