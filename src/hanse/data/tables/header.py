"""Finding the header among the first rows. Names leave the site, so a row of data must never pass for it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from hanse.data.tables.limits import MOST_NAME_LENGTH
from hanse.data.tables.reading import Reading
from hanse.data.tables.spellings import is_value
from hanse.errors import InputError, did_you_mean, listed
from hanse.names import name_key

Row = list[str]

_NO_HEADER = "If the file has no header, name its columns in data.columns."


@dataclass(frozen=True)
class Header:
    index: int
    matches: int  # how many of the names in the study it holds
    width: int  # how many cells it fills


def find_header(top: Sequence[Row], reading: Reading) -> Header | None:
    wanted = {name_key(name) for name in (*reading.expect, *reading.columns)}
    if not wanted:
        return _header_by_shape(top)
    candidates = []
    for index, row in enumerate(top):
        if matched := _matched(row, wanted):
            if _is_data(top, index, matched) or (len(matched) == 1 and is_title(row, len(reading.columns))):
                continue
            candidates.append(Header(index, len(matched), filled(row)))
            if len(matched) == len(wanted) > 2:
                break
    return max(candidates, key=lambda found: (found.matches, _words(top[found.index])), default=None)


def no_header(top: Sequence[Row], reading: Reading) -> InputError:
    if not reading.expect:
        return InputError(f"No row looks like a header. {_NO_HEADER}")
    words = {cell[:200] for row in top[:20] for cell in row[:2000] if cell and not is_value(cell)}
    hints = (did_you_mean(name, sorted(words)) for name in reading.expect[:8])
    return InputError(
        f"No header row names the column {listed(reading.expect)}. {_NO_HEADER}",
        evidence=next(filter(None, hints), "").strip() or None,
    )


def is_title(row: Row, width: int) -> bool:
    """Whether a row beside a table of this width is a title, or a detail such as 'Exported, 5 May'."""
    cells = [cell for cell in row if cell]
    is_short = len(cells) == 1 or cells == row[:2]
    return is_short and 2 * len(cells) <= width and not is_value(cells[0])


def filled(row: Row) -> int:
    return len(row) - row.count("")


def _words(row: Row) -> int:
    return sum(bool(cell) and not is_value(cell) for cell in row)


def _matched(row: Row, wanted: set[str]) -> dict[str, int]:
    """The place of each wanted name. Numbers are their own keys, which saves most of the work."""
    keys = (
        cell if cell.lstrip("-").replace(".", "").isdecimal() else name_key(cell[:MOST_NAME_LENGTH]) for cell in row
    )
    return {key: place for place, key in enumerate(keys) if key in wanted}


def _is_data(top: Sequence[Row], index: int, matched: dict[str, int]) -> bool:
    """Whether the wanted names in a row are only labels that happen to be spelled like them."""
    row = top[index]
    if sum(not is_value(name) for name in matched) > 1:
        return False
    below = [other for other in top[index + 1 :] if other != row]
    for name, place in matched.items():
        cells = [cell for other in below for cell in other[place : place + 1] if cell]
        if not is_value(name) and 2 * sum(map(is_value, cells)) > len(cells):
            return False  # a word over numbers is no label
    values = [cell for cell in row if is_value(cell)]
    if 2 * len(values) >= filled(row) and not _is_series(values):
        return True
    recurs = any(cell and cell == twin for other in below for cell, twin in zip(row, other, strict=False))
    like_the_rest = recurs or not any(is_value(cell) for other in top for cell in other)
    # A header may leave one cell empty, above the row labels.
    follows_full_row = any(filled(other) >= max(2, filled(row) - 1) for other in top[:index])
    return bool(values) + like_the_rest + follows_full_row > 1


def _is_series(values: Row) -> bool:
    """Columns may be named by numbers that rise evenly, such as years or positions."""
    if len(values) < 3 or not all(re.fullmatch("[0-9]+", value) for value in values):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(values)}
    return len(steps) == 1 and min(steps) > 0


def _header_by_shape(top: Sequence[Row]) -> Header | None:
    """With no name to look for: the fullest row of words above the first row that holds values."""
    widest = max(map(filled, top), default=0)
    wordy: list[Header] = []
    for index, row in enumerate(top):
        if 2 * filled(row) > widest:
            values = [cell for cell in row if is_value(cell)]
            if values and (wordy or not _is_series(values)):
                return max(wordy, key=lambda found: found.width, default=None)
            wordy.append(Header(index, 0, filled(row)))
    return wordy[0] if wordy else None
