"""Counting people rather than rows, since one person may have many."""

from dataclasses import dataclass

import numpy as np

from hanse.arrays import Flags, Floats, Integers


@dataclass(frozen=True)
class Subjects:
    rows: int
    codes: Integers | None = None  # Each row's person, from 0 up with no gaps. None if each row is its own.

    @property
    def total(self) -> int:
        return self.rows if self.codes is None else int(self.codes.max(initial=-1)) + 1

    @property
    def shares(self) -> Floats:
        """Each row's share of its person, so that a sum of shares is at most the number of people."""
        if self.codes is None:
            return np.ones(self.rows)
        shares: Floats = 1 / np.bincount(self.codes)[self.codes]
        return shares

    def count(self, flags: Flags) -> int:
        return int(np.count_nonzero(flags)) if self.codes is None else len(np.unique(self.codes[flags]))

    def count_by(self, groups: Integers, group_count: int) -> Integers:
        """The people in each group. Rows whose group is negative are skipped."""
        counted = groups >= 0
        groups = groups[counted]
        if self.codes is not None:
            groups = np.unique(self.codes[counted] * group_count + groups) % max(group_count, 1)
        return np.bincount(groups, minlength=group_count)

    def first(self, rows: int) -> "Subjects":
        return Subjects(min(rows, self.rows), None if self.codes is None else self.codes[:rows])


def join_subjects(parts: list[Subjects]) -> Subjects:
    """People at different sites count as different people."""
    starts = np.cumsum([0, *(part.total for part in parts)])
    codes = [part.codes + start for part, start in zip(parts, starts, strict=False) if part.codes is not None]
    return Subjects(sum(part.rows for part in parts), np.concatenate(codes) if codes else None)
