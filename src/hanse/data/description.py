"""A site's training rows in a few figures, for that site's own eyes and for a simulation's report."""

import numpy as np
from msgspec import Struct

from hanse.data.rows import encode_targets
from hanse.data.sample import Sample
from hanse.data.schema import Schema


class Description(Struct, frozen=True):
    class_shares: dict[str, float] = {}
    target_mean: float | None = None  # For survival, the mean time to an event or to censoring.
    event_share: float | None = None
    missing_shares: dict[str, float] = {}  # By column, where any value is missing.


def describe(sample: Sample, schema: Schema) -> Description:
    if not len(sample):
        return Description()
    target, targets = schema.target, encode_targets(sample, schema.target)
    shares = {name: float(sample.column(name).absent().mean()) for name in schema.columns}
    missing = {name: share for name, share in shares.items() if share}
    if target.task == "classification":
        counts = np.bincount(targets, minlength=len(target.classes))
        return Description(
            dict(zip(target.classes, (counts / len(sample)).tolist(), strict=True)), missing_shares=missing
        )
    if target.task == "survival":
        return Description({}, float(targets[:, 0].mean()), float(targets[:, 1].mean()), missing)
    return Description(target_mean=float(targets.mean()), missing_shares=missing)
