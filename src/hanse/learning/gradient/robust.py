"""Combining sites' changes so that a few who lie cannot steer the result.

The median and the trimmed mean are by coordinate (Yin et al., 2018). Multi-Krum (Blanchard et al., 2017) averages the
changes that lie closest to their neighbours. None weights by rows, which a site could overstate.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from hanse.arrays import Array, Floats, Named, inner_product


def most_liars(rule: str, sites: int) -> int:
    return max((sites - 3) // 2, 0) if rule == "multi-krum" else (sites - 1) // 2


def fewest_sites(rule: str, liars: int) -> int:
    return 2 * liars + (3 if rule == "multi-krum" else 1)


def shrinkage(change: Named, trainable: Collection[str], bound: float | None) -> float:
    """What brings the norm of the trainable weights' change within the bound."""
    if bound is None:
        return 1.0
    norm = math.sqrt(inner_product({name: change[name] for name in trainable}, change))
    return bound / max(norm, bound)


def combine(rule: str, changes: Mapping[str, Named], liars: int) -> tuple[Named, dict[str, float]]:
    """The change to make, and each site's share in it: of the values that were used, how many were its."""
    count, names = len(changes), list(next(iter(changes.values())))

    def stacked(name: str) -> Array:
        return np.stack([np.ravel(change[name]) for change in changes.values()]).astype(np.float64)

    combined, used = {}, np.zeros(count)
    closest = _closest([stacked(name) for name in names], liars) if rule == "multi-krum" else None
    cut = (count - 1) // 2 if rule == "median" else liars
    for name in names:
        values = stacked(name)
        if closest is None:
            kept = np.argsort(values, axis=0, kind="stable")[cut : count - cut]
        else:
            kept = np.broadcast_to(closest[:, None], (len(closest), values.shape[1]))
        combined[name] = (
            np.take_along_axis(values, kept, 0).mean(axis=0).reshape(np.shape(next(iter(changes.values()))[name]))
        )
        used += np.bincount(kept[:, np.ptp(values, axis=0) > 0].ravel(), minlength=count)
    shares = used / used.sum() if used.any() else np.full(count, 1 / count)
    return combined, dict(zip(changes, shares.tolist(), strict=True))


def _closest(arrays: list[Floats], liars: int) -> Array:
    count = len(arrays[0])
    with np.errstate(over="ignore"):  # A liar may be infinitely far.
        distances = np.array([sum(np.square(own - own[site]).sum(axis=1) for own in arrays) for site in range(count)])
        scores = np.sort(distances, axis=1)[:, 1 : max(count - liars - 1, 2)].sum(axis=1)
    return np.argsort(scores, kind="stable")[: count - liars]
