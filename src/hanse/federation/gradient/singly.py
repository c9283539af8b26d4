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


def combine(
    federation: Federation, changes: dict[str, Named], sizes: dict[str, float], trainable: Collection[str]
) -> Combined:
    factors = {site: robust.shrinkage(change, trainable, federation.norm_bound) for site, change in changes.items()}
    changes = {
        site: {name: own * factors[site] if name in trainable else own for name, own in change.items()}
        for site, change in changes.items()
    }
    shrunk = sum(factor < 1 for factor in factors.values())
    if federation.rule != "mean":
        wanted = max((len(changes) - 1) // 3, 1) if federation.liars is None else federation.liars
        liars = min(wanted, robust.most_liars(federation.rule, len(changes)))
        return Combined(*robust.combine(federation.rule, changes, liars), shrunk)
    # No bound suits a running variance, so buffers take the median.
    buffers = {
        site: {name: own for name, own in change.items() if name not in trainable} for site, change in changes.items()
    }
    shares = shares_of({site: sizes[site] for site in changes})
    mean = {
        name: np.asarray(sum(shares[site] * change[name] for site, change in changes.items())) for name in trainable
    }
    return Combined(mean | robust.combine("median", buffers, 0)[0], shares, shrunk)
