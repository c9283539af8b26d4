"""Numbered sites that differ as the study's [simulation] table says. docs/partitions.md describes the rules."""

import numpy as np
from numpy.random import Generator

from hanse.arrays import Floats, Integers
from hanse.data.partition import quotas
from hanse.data.partition.groups import grouped, numbered_sites
from hanse.data.partition.people import Trainees
from hanse.data.sample import Sample
from hanse.errors import InputError, listed
from hanse.seeds import generator
from hanse.study.settings import Settings, Simulation

MOST_QUOTAS = 20_000_000  # Sites times classes.
RANGE_BLUR = 0.25  # In widths of a site's range. It leaves about four in five people in their own.


def check_partition(settings: Settings) -> None:
    """What can be refused without the data."""
    rules = settings.simulation
    skews = [f"simulation.{key}" for key in ("classes_per_site", "dirichlet", "target_ranges") if getattr(rules, key)]
    given = ["simulation.sizes"] * (rules.sizes != "uniform") + skews
    if given and rules.sites is None:
        raise InputError(f"{listed(given)} can only shape sites made by 'simulation.file' and 'simulation.sites'.")
    if len(skews) > 1:
        raise InputError(f"{listed(skews)} each decide which site gets which targets. Keep one of them.")


def by_rules(sample: Sample, settings: Settings) -> dict[str, Sample]:
    """A person's rows go to one site. Those who do not train are spread evenly."""
    rules, random = settings.simulation, generator(settings.seed, "partition")
    sites, trainees = rules.sites or 1, Trainees(sample)
    if sites > len(trainees):
        which = "" if len(trainees) == sample.subjects.total else " with a row to train on"
        raise InputError(f"There are {len(trainees):,} people{which}, too few for {sites:,} sites.")
    owners = np.full(sample.subjects.total, -1)
    owners[trainees.people] = _sites_of(trainees, rules, sites, random)
    if empty := sites - len(np.unique(owners[trainees.people])):
        raise InputError(
            f"The classes are too small to share among so many sites: {empty:,} of the {sites:,} would be empty. "
            "Lower 'simulation.sites' or 'simulation.classes_per_site'."
        )
    held_out = np.unique(trainees.person_of_row[trainees.usable_rows])
    for people in (held_out, np.arange(len(owners))):  # In turn, so that unusable rows take no test row's place.
        waiting = people[owners[people] < 0]
        owners[waiting] = random.permutation(len(waiting)) % sites
    return dict(zip(numbered_sites(sites), grouped(sample, owners[trainees.person_of_row], sites), strict=True))


def _sites_of(trainees: Trainees, rules: Simulation, sites: int, random: Generator) -> Integers:
    if rules.classes_per_site or rules.dirichlet:
        classes = trainees.classes("dirichlet" if rules.dirichlet else "classes_per_site")
        return _dealt(classes, _class_quotas(np.bincount(classes), rules, sites, random), random)
    if rules.sizes == "uniform" and not rules.target_ranges:
        return random.permutation(len(trainees)) % sites
    sizes = quotas.site_sizes(rules.sizes, len(trainees), sites)
    if rules.target_ranges:
        return _in_ranges(trainees.values(), sizes, random)
    return random.permutation(np.repeat(np.arange(sites), sizes))


def _class_quotas(totals: Integers, rules: Simulation, sites: int, random: Generator) -> Integers:
    classes, people, limit = len(totals), int(totals.sum()), rules.classes_per_site or 0
    if sites * classes > MOST_QUOTAS:
        raise InputError(f"{sites:,} sites times {classes:,} classes is over the limit of {MOST_QUOTAS:,}.")
    if rules.dirichlet:
        return quotas.dirichlet_mixes(totals, quotas.site_sizes(rules.sizes, people, sites), rules.dirichlet, random)
    if limit > classes:
        raise InputError(f"'simulation.classes_per_site' is {limit:,}, and the target has only {classes:,}.")
    if sites * limit < classes:
        raise InputError(
            f"{sites:,} sites with {limit:,} each cannot cover the {classes:,} classes. "
            f"Raise 'simulation.classes_per_site' to {-(-classes // sites):,}, or add sites."
        )
    if rules.sizes == "uniform":
        return quotas.consecutive_classes(totals, sites, limit)
    if rules.sizes == "skewed":
        return quotas.skewed_classes(totals, sites, limit, random)
    return quotas.filled_to_size(totals, quotas.site_sizes(rules.sizes, people, sites), limit, random)


def _dealt(classes: Integers, table: Integers, random: Generator) -> Integers:
    sites, class_count = table.shape
    owners = np.empty(len(classes), np.int64)
    owners[_sorted_at_random(classes, random)] = np.repeat(np.tile(np.arange(sites), class_count), table.T.ravel())
    return owners


def _in_ranges(values: Floats, sizes: Integers, random: Generator) -> Integers:
    """Site 1 gets the lowest values. The blur is in ranks, so the target's scale and outliers do not matter."""
    places = np.interp(np.arange(len(values)) + 0.5, np.cumsum([0, *sizes]), np.arange(len(sizes) + 1))
    blurred = np.argsort(places + random.normal(0, RANGE_BLUR, len(values)))
    owners = np.empty(len(values), np.int64)
    owners[_sorted_at_random(values, random)[blurred]] = np.repeat(np.arange(len(sizes)), sizes)
    return owners


def _sorted_at_random(keys: Floats | Integers, random: Generator) -> Integers:
    """The order that sorts the keys, with ties in random order."""
    shuffled = random.permutation(len(keys))
    return shuffled[np.argsort(keys[shuffled], kind="stable")]
