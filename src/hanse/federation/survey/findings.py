"""What the statistics round found, and what it left out or merged, so that none of it happens in silence."""

from collections import defaultdict
from dataclasses import dataclass, field

from hanse.data.cohort import LeftOut
from hanse.data.oddities import Moments
from hanse.data.schema import FEWEST_SUBJECTS
from hanse.errors import listed

NOT_SHARED = "most sites have no such column"
BESIDE_IMAGES = "with images, other columns are not features"
EMPTY = f"fewer than {FEWEST_SUBJECTS} people have a value"
ONE_SITE = "only one site has values, so its sums would be that site's own"
DATES = "dates are not used. Give a number in their place, such as an age"
IDENTIFIERS = "they look like identifiers or free text. To use one, name it in 'data.features' or 'data.categorical'"
UNVARIED = (
    f"fewer than {FEWEST_SUBJECTS} people differ from the rest, no value is shared by that many, "
    "or the values only tell the sites apart"
)


@dataclass
class Findings:
    left_out: dict[str, str] = field(default_factory=dict)  # The reason, by column.
    remarks: list[str] = field(default_factory=list)
    imputed: list[str] = field(default_factory=list)
    rows_left_out: LeftOut = field(default_factory=LeftOut)
    exact_fit_hazard: str | None = None
    moments: dict[str, Moments] = field(default_factory=dict)
    people: dict[str, dict[str, int]] = field(default_factory=dict)  # By column and label.

    def leave_out(self, columns: list[str], reason: str) -> None:
        self.left_out |= dict.fromkeys(columns, reason)

    def remark_on(self, columns: list[str], sentence: str) -> None:
        """`sentence` has {} for the columns."""
        if columns:
            self.remarks.append(sentence.replace("{}", listed(columns)))

    def notes(self) -> list[str]:
        by_reason = defaultdict(list)
        for column, reason in self.left_out.items():
            by_reason[reason].append(column)
        return [
            *(f"Left out {rows:,} row{'s' * (rows > 1)} {why}." for rows, why in self.rows_left_out.with_reasons()),
            *(f"Left out {listed(columns)}: {why}." for why, columns in by_reason.items()),
            *self.remarks,
        ]
