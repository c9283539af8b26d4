"""Sites' weights over the rounds, against their shares of the rows."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from hanse.federation.gradient.rows import rows_to_train
from hanse.report.record import Record, Round


class Track(NamedTuple):
    """Of one site, or of several together."""

    row_share: float
    weights: list[float | None]  # By round. None where it was not in the mix.


class Shares:
    def __init__(self, record: Record, rounds: Sequence[Round]) -> None:
        rows = {name: rows_to_train(record.settings, site.counts) for name, site in record.sites.items()}
        total = sum(rows.values())
        self.of_rows = {name: count / total for name, count in rows.items()}
        self._mixes = [(done.weights, sum(self.of_rows[name] for name in done.weights)) for done in rounds]

    def track(self, names: Collection[str]) -> Track:
        """A round that mixed only some sites is scaled as if all had been in, so that it compares with the rows."""
        row_share = sum(self.of_rows[name] for name in names)
        weights: list[float | None] = []
        for mix, rows_in_mix in self._mixes:
            present = [name for name in names if name in mix]
            by_size = sum(self.of_rows[name] for name in present)
            weights.append(sum(mix[name] for name in present) * row_share * rows_in_mix / by_size if by_size else None)
        return Track(row_share, weights)
