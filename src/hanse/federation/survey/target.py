"""Agreeing on the task and its classes."""

import numpy as np
from msgspec.structs import replace

from hanse.arrays import Named
from hanse.data.identifiers import MOST_LIKELY_CLASSES, is_named_as_class
from hanse.data.rows import class_positions, events
from hanse.data.sample import Sample
from hanse.data.schema import FEWEST_SUBJECTS, OTHER, UNKNOWN, Target, label_positions
from hanse.data.selection import satisfies
from hanse.errors import InputError, ProtocolError, listed, located
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice, Question
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.federation.survey.findings import Findings
from hanse.federation.survey.labels import check_spelling, count_labels, propose_labels
from hanse.federation.survey.numbers import numbers_in, people_off_the_mode, pooled_moments
from hanse.federation.survey.rows import learn_counts
from hanse.names import label_text
from hanse.secure.encoding import Field, Fields, Kind
from hanse.study.settings import Data, Settings, Task
from hanse.study.study import IMAGE_MODELS

MOST_CLASSES = 1000
_SIGNS = ("text", "numbers", "fractions", "beyond 0 and 1", "more than two", "many", "class indices")


class TargetSigns(Question, frozen=True):
    """How many sites see each sign of one task or another."""

    def fields(self) -> Fields:
        return dict.fromkeys(_SIGNS, Field(Kind.COUNT))

    def answer(self, site: Holdings) -> Named:
        sample = site.cohort.train
        column = sample.column(sample.data.target)
        is_text = column.kind == "text" or (column.kind != "numbers" and _declared_task(sample.data) is not None)
        values = np.unique(column.numbers()) if len(sample) and not is_text else np.zeros(0)
        signs = (
            is_text and len(sample) > 0,
            len(values) > 0,
            np.any(values % 1),
            np.any((values != 0) & (values != 1)),
            len(values) > 2,
            len(values) > MOST_LIKELY_CLASSES,
            sample.has_class_indices,
        )
        return {name: np.array(sign, np.int64) for name, sign in zip(_SIGNS, signs, strict=True)}


class CheckNumbers(Notice[None], frozen=True):
    def apply(self, site: Holdings) -> None:
        sample = site.cohort.train
        if sample.column(sample.data.target).kind == "text":
            numbers_in(sample, sample.data.target)


class Outcomes(Question, frozen=True):
    """People with an event, or off the target's commonest value (up to five a site), and sites with any."""

    def fields(self) -> Fields:
        return dict.fromkeys(["people", "sites"], Field(Kind.COUNT))

    def answer(self, site: Holdings) -> Named:
        sample, data = site.cohort.train, site.settings.data
        people = sample.subjects.count(events(sample)) if data.event else people_off_the_mode(sample, data.target)
        return {"people": np.array(min(people, FEWEST_SUBJECTS)), "sites": np.array(min(people, 1))}


class CheckTargetValues(Notice[None], frozen=True):
    """Against the study's `classes` and `positive`."""

    def apply(self, site: Holdings) -> None:
        data = site.settings.data
        for sample in site.cohort if data.classes is not None else ():
            strays = label_positions(sample.column(data.target), [label_text(c) for c in data.classes or ()]) < 0
            if strays.any():
                raise InputError(
                    f"Column '{data.target}' has a value that 'data.classes' does not list.",
                    file=sample.table.origin,
                    evidence=sample.first_value(data.target, strays),
                )
        if data.positive is not None:
            _check_positive(site)


class KeepClasses(Notice[None], frozen=True):
    is_standing = True
    classes: list[str]

    def apply(self, site: Holdings) -> None:
        def kept(sample: Sample) -> Sample:
            with located(file=sample.table.origin):
                return sample.where(class_positions(sample, self.classes) != UNKNOWN)

        train = site.cohort.train
        labels = train.column(train.data.target).labels()
        dropped = np.where(class_positions(train, self.classes) == UNKNOWN, labels.codes, -1)
        if site.rows_are_fixed or np.any(train.subjects.count_by(dropped, len(labels.keys)) >= FEWEST_SUBJECTS):
            raise ProtocolError(
                "Only classes of very few people may be left out, once, and before any rows are summed."
            )
        before, site.rows_are_fixed = sum(map(len, site.cohort)), True
        site.stage = site.cohort.map(kept)
        left_out = before - sum(map(len, site.cohort))
        site.left_out = replace(site.left_out, in_rare_classes=left_out)


def agree_on_target(sites: Sites, settings: Settings, from_tensors: bool, findings: Findings) -> Program[Target]:
    data = settings.data
    yield from sites.tell(CheckTargetValues())
    task = _declared_task(data)
    classes = ["0", "1"] if data.positive is not None else [label_text(label) for label in data.classes or ()]
    if task in (None, "classification") and not classes:
        task, classes = yield from _discover(sites, data, task, settings.simulation.sites is not None, findings)
    assert task is not None
    if task == "classification":
        return Target(data.target, task, (yield from _settle_classes(sites, data, classes, findings)))

    yield from learn_counts(sites, findings)
    yield from _check_outcomes(sites, data, findings)
    if task == "survival":
        return Target(data.target, task)
    findings.moments |= yield from pooled_moments(sites, [data.target])
    _, mean, deviation = findings.moments[data.target]
    if deviation <= 1e-14 * abs(mean):
        raise InputError(f"The target '{data.target}' is the same in every training row.")
    # A user's own loss, or own model on tensors, expects the targets as they were given.
    as_given = settings.model.loss is not None or (from_tensors and settings.model.name not in ("mlp", *IMAGE_MODELS))
    if task == "count" or as_given:
        return Target(data.target, task, mean=mean)
    return Target(data.target, task, mean=mean, center=mean, scale=deviation)


def _check_outcomes(sites: Sites, data: Data, findings: Findings) -> Program[None]:
    """The fit's gradient is a sum over the rows that stand out, so there must be enough of them."""
    totals = yield from sites.sum(Outcomes())
    outcome = "an event" if data.event else f"a '{data.target}' that differs from their site's usual one"
    if not data.event and not totals["people"]:
        findings.exact_fit_hazard = "the target is constant at each site, so sites' own totals would be opened"
    elif totals["people"] < FEWEST_SUBJECTS:
        raise InputError(f"Fewer than {FEWEST_SUBJECTS} people in the training rows have {outcome}.")
    if data.event and totals["sites"] == 1 < sites.fewest_sites:
        raise InputError("Only one site has events, so every sum of a Cox model would be that site's own.")
    if data.event and totals["sites"] < sites.fewest_sites:
        findings.remarks.append("Only two sites have events, so each could work out the other's part of the fit.")


def _declared_task(data: Data) -> Task | None:
    if data.task is None and data.event is not None:
        return "survival"
    if data.task is None and (data.positive is not None or data.classes is not None):
        return "classification"
    return data.task


def _discover(
    sites: Sites, data: Data, task: Task | None, is_one_file: bool, findings: Findings
) -> Program[tuple[Task, list[str]]]:
    signs = yield from sites.sum(TargetSigns())
    if signs["text"] and signs["numbers"]:
        yield from sites.tell(CheckNumbers())
    if not signs["text"] and not signs["beyond 0 and 1"]:
        return "classification", ["0", "1"]

    looks_like_class = is_named_as_class(data.target) and not signs["fractions"]
    has_indices = signs["class indices"] and not signs["many"]
    is_certain = task is not None or signs["text"] or looks_like_class or has_indices
    if not is_certain and (signs["fractions"] or (signs["many"] and not signs["class indices"])):
        return "regression", []
    doubt = InputError(
        f"The target '{data.target}' holds whole numbers that could be classes or a quantity. Set 'data.task' to "
        '"classification", "regression" or "count", or name the positive class in \'data.positive\'.'
    )
    if not is_certain and signs["more than two"]:
        raise doubt

    found = yield from propose_labels(sites, [data.target])
    # Indices are the model's own numbering, not anyone's value, so small sites need not propose them.
    for indices in (MOST_LIKELY_CLASSES, MOST_CLASSES) if signs["class indices"] else (0,):
        if indices:
            found[data.target] = sorted({*found[data.target], *map(str, range(indices))}, key=int)
        tallies = yield from count_labels(sites, found)
        if not tallies[data.target].subjects[-1]:
            break
    subjects = tallies[data.target].subjects
    classes = [label for label, people in zip(found[data.target], subjects, strict=False) if people]
    if not is_certain and (len(classes) != 2 or subjects[-1] >= FEWEST_SUBJECTS):
        raise doubt
    if signs["text"] and not is_one_file:
        yield from check_spelling(sites, found, tallies)
    if classes and subjects[-1] >= FEWEST_SUBJECTS:
        findings.remarks.append(
            f"Classes of '{data.target}' that no site holds {FEWEST_SUBJECTS} people of were merged into "
            f"'{OTHER}'. To keep them apart, list all classes in 'data.classes'."
        )
        classes.append(OTHER)
    return "classification", classes


def _settle_classes(sites: Sites, data: Data, classes: list[str], findings: Findings) -> Program[list[str]]:
    """A class of very few people is left out, since its gradient would spell out their rows."""
    if len(classes) > MOST_CLASSES:
        raise InputError(f"The target '{data.target}' has more than {MOST_CLASSES} classes.")
    tally = (yield from count_labels(sites, {data.target: classes}))[data.target]
    kept = [label for label, people in zip(classes, tally.subjects, strict=False) if people >= FEWEST_SUBJECTS]
    if len(kept) < 2:
        advice = (
            "Check 'data.positive'."
            if data.positive is not None
            else ("If no single site holds that many of a class, list the classes in 'data.classes'.")
        )
        raise InputError(
            f"The target '{data.target}' needs two classes with {FEWEST_SUBJECTS} or more people each in the "
            f"training rows, and has {len(kept)}. {advice}"
        )
    findings.people[data.target] = dict(zip(classes, tally.subjects.tolist(), strict=False))
    rare = [label for label in classes if label not in kept]
    findings.remark_on(rare, f"The model has no class {{}}: fewer than {FEWEST_SUBJECTS} people train it.")
    yield from sites.tell(KeepClasses(kept))
    yield from learn_counts(sites, findings)
    is_one_sites_all = (tally.subjects >= FEWEST_SUBJECTS) & (tally.sites == 1) & (tally.mixed < FEWEST_SUBJECTS)
    if is_one_sites_all.any() and sites.fewest_sites > 1:
        findings.exact_fit_hazard = "one site holds one class and no other site does, so its totals would be opened"
    return kept


def _check_positive(site: Holdings) -> None:
    sample, data = site.cohort.train, site.settings.data
    assert data.positive is not None
    name = data.event or data.target
    column = sample.column(name)
    if column.kind == "numbers" or not len(sample):
        return
    positive, labels = satisfies(column, data.positive), column.labels()
    negatives = [labels.texts[code] for code in np.unique(labels.codes[~positive])]
    if len(negatives) > 1 and not positive.any():
        raise InputError(
            f"No value of '{name}' here is in 'data.positive'. Is it spelled otherwise at this site?",
            evidence=f"it holds {listed(negatives)}",
        )
    if len(negatives) > 1:
        site.notes.append(f"In '{name}', {listed(negatives)} all count as negative.")
