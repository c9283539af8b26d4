"""A column of a table, as numbers or as labels."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hanse.arrays import Array, Flags, Floats, Integers
from hanse.data.tables.limits import clipped
from hanse.data.tables.parsed import LARGEST, Kind, Parsed
from hanse.data.tables.spellings import AMBIGUOUS, WITH_UNIT
from hanse.errors import InputError
from hanse.names import label_key, tidy

_ADVICE = "list missing-value marks in data.missing, or put the column in data.categorical or data.ignore."


@dataclass(frozen=True)
class Labels:
    codes: Integers  # per row, -1 where missing
    keys: tuple[str, ...]  # the label_key of each code, sorted
    texts: tuple[str, ...]  # the commonest spelling of each code


class Column:
    """The cells of one column in the rows of one table. Nothing here shows a cell from another row."""

    def __init__(self, name: str, origin: str, parsed: Parsed, rows: Integers | slice, row_numbers: Integers) -> None:
        self.name = name
        self._origin = origin
        self._parsed = parsed
        self._rows = rows
        self._row_numbers = row_numbers
        self.kind: Kind = parsed.kind
        if parsed.absent[rows].all():
            self.kind = "empty"
        elif parsed.kind == "faulty numbers" and not parsed.faulty[rows].any():
            self.kind = "numbers"

    def absent(self) -> Flags:
        absent = self._parsed.absent[self._rows]
        return np.isnan(self._parsed.values[self._rows]) if self.kind == "numbers" else absent.copy()

    def numbers(self) -> Floats:
        """NaN where missing. The array may be read-only."""
        if self.kind not in ("numbers", "empty"):
            raise self._refusal()
        return self._parsed.values[self._rows]

    def labels(self) -> Labels:
        all_codes, texts = self._parsed.spellings
        spellings, present = all_codes[self._rows], ~self.absent()
        used, counts = np.unique(spellings[present], return_counts=True)
        keys = [label_key(texts[spelling]) for spelling in used.tolist()]
        tally: Counter[tuple[str, str]] = Counter()
        for key, spelling, count in zip(keys, used.tolist(), counts.tolist(), strict=True):
            tally[key, texts[spelling]] += count
        commonest = dict(pair for pair, _ in reversed(tally.most_common()))
        code_of = {key: code for code, key in enumerate(sorted(commonest))}
        codes = np.full(len(texts), -1, dtype=np.int64)
        codes[used] = [code_of[key] for key in keys]
        return Labels(codes[spellings], tuple(code_of), tuple(commonest[key] for key in code_of))

    def as_typed(self) -> Array:
        """The cells as text, with leading zeros and letter case kept."""
        return self._parsed.cells.cast(str).fill_null("").str.strip_chars().to_numpy()[self._rows]

    def _refusal(self) -> InputError:
        faulty = self._parsed.faulty[self._rows]
        position = int(np.argmax(faulty if faulty.any() else ~self.absent()))
        row = int(np.arange(len(self._parsed.cells))[self._rows][position])
        cell = self._parsed.cells.slice(row, 1).cast(str).item()
        return InputError(
            f"Column '{self.name}' {self._fault(tidy(cell).lower(), self._parsed.values[row])}",
            file=self._origin,
            evidence=f"row {self._row_numbers[position]} holds {clipped(cell)}",
        )

    def _fault(self, cell: str, value: float) -> str:
        if self.kind == "dates":
            return "holds dates, not numbers. List it in data.ignore, or replace it by a number such as an age."
        if self.kind == "text":
            return "holds text, not numbers. List it in data.categorical or data.ignore."
        if abs(value) > LARGEST or cell.lstrip("+-") in ("inf", "infinity"):
            return "holds a number that is infinite or too large. Correct it, or list it in data.missing."
        if re.match(AMBIGUOUS, cell):
            return (
                "holds numbers whose point or comma could be a decimal mark or a thousands mark. "
                'Give the file a `decimal`, "." or ",".'
            )
        if re.match(WITH_UNIT, cell):
            return f"holds numbers with a unit or sign typed beside them. Remove it, {_ADVICE}"
        return f"holds numbers, but some cells are not numbers. Correct them, {_ADVICE}"
