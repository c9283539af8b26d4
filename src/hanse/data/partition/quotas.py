"""How many people each site gets. A table of quotas has a row for each site and a column for each class."""

import numpy as np
from numpy.random import Generator

from hanse.arrays import Array, Flags, Integers
from hanse.errors import InputError

RATIO = 1.5  # Of a site's size to the next one's.
RATIO_IF_ALIKE = 1.2  # For skewed sizes with no limit on classes.


def site_sizes(rule: str, people: int, sites: int) -> Integers:
    """The largest first."""
    if rule == "uniform":
        return _apportioned(people, np.ones(sites))
    if rule == "power-law":
        return _geometric(people, sites, RATIO)
    return _skewed(np.array([people]), np.ones((sites, 1), bool), RATIO_IF_ALIKE)[:, 0]


def consecutive_classes(totals: Integers, sites: int, limit: int) -> Integers:
    """Each class is shared equally among the sites that hold it."""
    classes = len(totals)
    starts = np.arange(sites) * (classes // sites)
    if sites > classes or starts[-1] + limit < classes:  # Whole steps would leave some class with no site.
        starts = np.arange(sites) * classes // sites
    holds = (np.arange(classes) - starts[:, None]) % classes < limit
    return _shared_out(totals, holds)


def skewed_classes(totals: Integers, sites: int, limit: int, random: Generator) -> Integers:
    """The limit on classes wins over size."""
    _geometric(int(totals.sum()), sites, RATIO)  # Refuses too many sites before any work is done for each.
    holds = np.zeros((sites, len(totals)), bool)
    for site in reversed(range(sites)):
        unused_first = np.argsort(holds.any(axis=0) + random.random(len(totals)))
        holds[site, unused_first[:limit]] = True
    return _skewed(totals, holds, RATIO)


def filled_to_size(totals: Integers, sizes: Integers, limit: int, random: Generator) -> Integers:
    """Size wins over the limit on classes. Small sites choose first, so it is the large ones that exceed it."""
    quotas, left = np.zeros((len(sizes), len(totals)), np.int64), totals.copy()
    for site in reversed(range(len(sizes))):
        order, most = random.permutation(len(totals)), -(-sizes[site] // limit)
        while room := sizes[site] - quotas[site].sum():
            running_total = np.minimum(np.cumsum(np.minimum(left[order], most)), room)
            taken = np.diff(running_total, prepend=0)
            quotas[site, order] += taken
            left[order] -= taken
    return quotas


def dirichlet_mixes(totals: Integers, sizes: Integers, alpha: float, random: Generator) -> Integers:
    """Each site draws its mix around that of the people still left, so that classes run out late and together."""
    quotas, left = np.zeros((len(sizes), len(totals)), np.int64), totals.copy()
    alpha = max(alpha, 1e-9)  # Already one class a draw. Far below it, the parameters would round to zero.
    for site in reversed(range(len(sizes))):
        room = sizes[site]
        while room:
            available = np.flatnonzero(left)
            mix = random.dirichlet(alpha * len(available) * left[available] / left.sum())
            taken = np.minimum(random.multinomial(room, mix), left[available])
            quotas[site, available] += taken
            left[available] -= taken
            room -= taken.sum()
    return quotas


def _skewed(totals: Integers, holds: Flags, ratio: float) -> Integers:
    """Each holder of a class gets a first helping, and the rest goes mostly to the large ones."""
    sites = len(holds)
    aims = _geometric(int(totals.sum()), sites, ratio)
    quotas = holds * np.minimum((aims // holds.sum(axis=1))[:, None], totals // sites)
    appetites = np.ceil(ratio ** np.arange(sites, 0, -1))
    quotas += _shared_out(totals - quotas.sum(axis=0), holds * appetites[:, None])
    largest_first: Integers = quotas[np.argsort(-quotas.sum(axis=1), kind="stable")]
    return largest_first


def _geometric(people: int, sites: int, ratio: float) -> Integers:
    weights = ratio ** -np.arange(sites, dtype=float)
    most_sites = np.count_nonzero(people * weights / np.cumsum(weights) >= 1)
    if sites > most_sites:
        raise InputError(
            f"With these 'simulation.sizes' each site is {ratio} times the next, so {people:,} people can fill at "
            f'most {most_sites:,} sites, not {sites:,}. Use fewer sites, or "uniform" sizes.'
        )
    return _apportioned(people, weights)


def _shared_out(totals: Integers, weights: Array) -> Integers:
    return np.column_stack([_apportioned(total, column) for total, column in zip(totals, weights.T, strict=True)])


def _apportioned(total: int, weights: Array) -> Integers:
    """Whole numbers that add up to the total, by largest remainders."""
    exact = total * (weights / weights.sum())
    counts: Integers = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts
