"""Agreeing on the features: which columns are safe to use, and how each is coded."""

import numpy as np

from hanse.arrays import Named
from hanse.data.schema import FEWEST_SITES, FEWEST_SUBJECTS, OTHER, Category, Feature, Missing, Number
from hanse.data.selection import declared_labels
from hanse.errors import InputError
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Question
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.federation.survey.contents import sort_by_content
from hanse.federation.survey.findings import EMPTY, ONE_SITE, UNVARIED, Findings
from hanse.federation.survey.indicators import keep_apart
from hanse.federation.survey.labels import Tally, check_spelling, count_labels, propose_labels
from hanse.federation.survey.numbers import has_three_values, people_off_the_mode, pooled_moments
from hanse.secure.encoding import Field, Fields, Kind
from hanse.study.settings import Data, Settings


class Presence(Question, frozen=True):
    """For each column, counts that decide what else may be asked. Of people, each site counts up to five."""

    numeric: list[str]
    labelled: list[str]

    def check(self, site: Holdings) -> None:
        site.check_values([*self.numeric, *self.labelled])

    def fields(self) -> Fields:
        every, numeric = (len(self.numeric) + len(self.labelled),), (len(self.numeric),)
        return {
            **dict.fromkeys(["observed", "missing", "mixed", "sites"], Field(Kind.COUNT, every)),
            **dict.fromkeys(["varied", "sites with three values"], Field(Kind.COUNT, numeric)),
        }

    def answer(self, site: Holdings) -> Named:
        sample = site.cohort.train
        varied = [people_off_the_mode(sample, name) for name in self.numeric]
        absences = (sample.column(name).absent() for name in [*self.numeric, *self.labelled])
        present, missing = np.array([[sample.subjects.count(f) for f in (~absent, absent)] for absent in absences]).T
        people = {"observed": present, "missing": missing, "mixed": np.minimum(present, missing), "varied": varied}
        return {
            **{name: np.minimum(counts, FEWEST_SUBJECTS).astype(np.int64) for name, counts in people.items()},
            "sites": (present > 0).astype(np.int64),
            "sites with three values": np.array([has_three_values(sample, name) for name in self.numeric], np.int64),
        }


def agree_on_features(
    sites: Sites, settings: Settings, columns: list[str], findings: Findings
) -> Program[list[Feature]]:
    data = settings.data
    numeric, labelled = yield from sort_by_content(sites, data, columns, findings)
    features: list[Feature] = []
    if numeric or labelled:
        totals = yield from sites.sum(Presence(numeric, labelled))
        counts = {key: dict(zip([*numeric, *labelled], own, strict=False)) for key, own in totals.items()}
        usable = _present_enough(sites, columns, counts["observed"], counts["sites"], findings)
        varied = {name: counts["varied"][name] >= FEWEST_SUBJECTS for name in usable if name in counts["varied"]}

        # Inputs that are constant within each site can be combined to pick out one site, unless sites abound.
        site_level = _Allowance(len(sites.rows("train")) // FEWEST_SITES - 1)
        features += yield from _categories(sites, data, [n for n in usable if n not in varied], site_level, findings)
        scale = data.scale or settings.model.name == "linear"
        features += yield from _numbers(sites, varied, site_level, scale, findings)
        features += [Missing(name) for name in usable if counts["mixed"][name] >= FEWEST_SUBJECTS]
        two_valued = {name for name, holders in counts["sites with three values"].items() if not holders}
        features = yield from keep_apart(sites, features, two_valued, findings)
        _remark_on_coding(usable, features, [name for name in usable if counts["missing"][name]], findings)
    if not features:
        raise InputError(" ".join(["No column is left to learn from.", *findings.notes()]))
    places = {name: place for place, name in enumerate(columns)}
    return sorted(features, key=lambda feature: places[feature.column])


class _Allowance:
    def __init__(self, inputs: int) -> None:
        self.left = max(inputs, 0)

    def takes(self, inputs: int) -> bool:
        fits = inputs <= self.left
        self.left -= inputs * fits
        return fits


def _present_enough(
    sites: Sites, columns: list[str], people: dict[str, int], holders: dict[str, int], findings: Findings
) -> list[str]:
    if sites.fewest_sites == FEWEST_SITES:
        findings.leave_out([name for name in holders if holders[name] == 1], ONE_SITE)
    findings.leave_out([name for name in people if people[name] < FEWEST_SUBJECTS], EMPTY)
    usable = [name for name in columns if name not in findings.left_out]
    findings.remark_on(
        [name for name in usable if holders[name] == 2 < sites.fewest_sites],
        "Only two sites have values of {}, so each could work out the other's sums for them.",
    )
    return usable


def _numbers(
    sites: Sites, varied: dict[str, bool], site_level: _Allowance, scale: bool, findings: Findings
) -> Program[list[Number]]:
    # What is constant within each site may still differ between them, as a scanner's field strength does.
    doubtful = [name for name, is_varied in varied.items() if not is_varied] if site_level.left else []
    tallies = yield from count_labels(sites, (yield from propose_labels(sites, doubtful)))
    safe = [
        name
        for name, is_varied in varied.items()
        if is_varied or (name in tallies and _differs_at_many_sites(tallies[name]) and site_level.takes(1))
    ]
    moments = yield from pooled_moments(sites, safe)
    findings.moments |= moments
    return [
        Number(name, mean, mean, deviation or 1.0) if scale else Number(name, mean, 0.0, 1.0)
        for name, (_, mean, deviation) in moments.items()
    ]


def _differs_at_many_sites(tally: Tally) -> bool:
    """Whether enough people and sites hold some other value than the one that most sites hold."""
    usual = np.argmax(tally.sites)
    people, holders = (np.delete(counts, usual).sum() for counts in (tally.subjects, tally.sites))
    return bool(people >= FEWEST_SUBJECTS and holders >= FEWEST_SITES)


def _categories(
    sites: Sites, data: Data, columns: list[str], site_level: _Allowance, findings: Findings
) -> Program[list[Category]]:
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
        coded = [*own, OTHER] if tally.hides_people(site_count)[-1] else own
        by_site_alone = int(np.sum(tally.mixed[: len(coded)] < FEWEST_SUBJECTS))
        if own and len(coded) > 1 and site_level.takes(min(by_site_alone, len(coded) - 1)):
            fill = own[np.argmax(tally.subjects[:-1])]
            categories.append(Category(name, coded, fill))
            findings.people[name] = dict(zip(own, tally.subjects.tolist(), strict=False))
            if tally.subjects[-1]:
                merged_into = OTHER if OTHER in coded else fill
                findings.remarks.append(f"Labels of '{name}' that are too rare to name count as '{merged_into}'.")
            lone = [label for label, holders in zip(own, tally.sites, strict=False) if holders == 1 < site_count]
            findings.remark_on(
                [] if name in declared else lone, f"In '{name}', only one site has {{}}. Check the spelling."
            )
    return categories


def _remark_on_coding(usable: list[str], features: list[Feature], incomplete: list[str], findings: Findings) -> None:
    flagged = {feature.column for feature in features if isinstance(feature, Missing)}
    coded = {feature.column for feature in features if not isinstance(feature, Missing)}
    findings.leave_out([name for name in usable if name not in coded | flagged | findings.left_out.keys()], UNVARIED)
    only_flagged = [name for name in usable if name in flagged - coded and name not in findings.left_out]
    findings.remark_on(only_flagged, "Of {}, only whether a value is missing is used.")
    findings.imputed = [name for name in incomplete if name in coded]
    findings.remark_on(
        [name for name in findings.imputed if name not in flagged],
        "Missing values of {} are filled in with no indicator, which would repeat another or single out a few "
        "people or a site.",
    )
