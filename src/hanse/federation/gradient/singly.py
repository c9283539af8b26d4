"""Rounds in which the coordinator reads each site's change, to hold out against sites that lie."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hanse.arrays import Named
from hanse.errors import HanseError, ProtocolError
from hanse.federation.gradient.showing import Shown
from hanse.federation.method import shares_of
from hanse.learning.gradient import robust
from hanse.secure.encoding import NotFiniteError
from hanse.study.settings import Federation


class Combined(NamedTuple):
    change: Named
    shares: dict[str, float]
    shrunk: int  # Sites whose change was beyond the norm bound.


def fault_in(shown: Shown, weights: Named) -> HanseError | None:
    if {name: own.shape for name, own in shown.change.items()} != {name: own.shape for name, own in weights.items()}:
        return ProtocolError("Its change does not have the model's shapes.")
    if not all(
        float(np.abs(own).max(initial=0)) < 1e30 for own in shown.change.values()
    ):  # Written so that NaN fails too.
        return NotFiniteError("Its change has a value that is not finite, or too large.")
    return None


def fewest_changes(federation: Federation, invited: int) -> int:
    """With fewer, the rule would hold against fewer liars than the study says."""
    if federation.rule == "mean":
        return 0
    return min(robust.fewest_sites(federation.rule, _liars(federation, invited)), invited)


def combine(
    federation: Federation, changes: dict[str, Named], invited: dict[str, float], trainable: Collection[str]
) -> Combined:
    """Buffers take the median: no bound suits a variance, and counters would swamp the distances."""
    factors = {site: robust.shrinkage(change, trainable, federation.norm_bound) for site, change in changes.items()}
    weights = {site: {name: change[name] * factors[site] for name in trainable} for site, change in changes.items()}
    buffers = {site: {n: own for n, own in change.items() if n not in trainable} for site, change in changes.items()}
    if federation.rule == "mean":
        shares = shares_of({site: invited[site] for site in changes})
        step = {name: np.asarray(sum(shares[site] * own[name] for site, own in weights.items())) for name in trainable}
    else:
        step, shares = robust.combine(federation.rule, weights, _liars(federation, len(invited)))
    return Combined(step | robust.combine("median", buffers, 0)[0], shares, sum(own < 1 for own in factors.values()))


def _liars(federation: Federation, invited: int) -> int:
    """By default a third, less what lets a site or two be late."""
    most = robust.most_liars(federation.rule, invited)
    return min(federation.liars or max(min((invited - 1) // 3, most - 1), 1), most)
