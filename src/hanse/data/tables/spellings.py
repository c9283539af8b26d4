"""How people write numbers, dates and missing values. The patterns suit both `re` and polars."""

import datetime
import re
from decimal import Decimal

import numpy as np

from hanse.data.tables.reading import Mark

MISSING = (
    *("", "na", "n/a", "n.a.", "n.a", "<na>", "nan", "-nan", "nat", "null", "\\n", "?", ".", "-", "--"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
    *("#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#n/d", "#n/b"),
)

# NFKC would do most of this, but it also turns 10² into 102.
PLAIN_CHARACTERS = {
    **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys("\u2212\u2010\u2011\u2013\u2014", "-"),
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u200b\u200e\u200f\ufeff", ""),
    "\u2019": "'",
}


def _number(decimal: str, thousands: str) -> str:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+"
    return rf"[+-]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[+-]?[0-9]+)?"


NUMBER: dict[Mark, str] = {".": _number(".", ","), ",": _number(",", ".")}
ANY_NUMBER = f"(?:{NUMBER['.']}|{NUMBER[',']})"
AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
WITH_UNIT = rf"^(?:-?(?:[$€£¥₹]|eur|usd|chf|gbp) ?{ANY_NUMBER}|{ANY_NUMBER} ?[a-zµμ%‰°$€£¥₹].{{0,15}})$"

_MONTH = (  # in English, German and French
    r"(?:jan(?:uary?|v|vier)?|feb(?:ruary?)?|févr?(?:ier)?|mar(?:ch|s)?|mär?z?|mrz|a[pv]r(?:il)?|ma[yi]"
    r"|jun[ei]?|juin|jul[yi]?|juil(?:let)?|aug(?:ust)?|août|sept?(?:ember|embre)?|o[ck]t(?:ober|obre)?"
    r"|nov(?:ember|embre)?|d[eé][cz](?:ember|embre)?)\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:\d{4}|\d{2})"
_TIME = r"\d{1,2}:\d{2}(?::\d{2}(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|[a-z]{3,4}|[+-]\d{2}:?\d{0,2})?"
_DAYS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    rf"\d{{1,2}}[-/.] ?\d{{1,2}}[-/.] ?{_YEAR}",
    r"(?:19|20)\d{2}[-/](?:0[1-9]|1[0-2])|\d{1,2}/(?:19|20)\d{2}",
    rf"{_DAY}[-/ ]?{_MONTH}(?:[-/, ]*{_YEAR})?",
    rf"{_MONTH}[-/ ](?:{_DAY}[-/, ]+)?{_YEAR}",
    rf"\d{{4}}[-/ ]{_MONTH}[-/ ]{_DAY}",
    r"\d{4}[年년] ?\d{1,2}[月월] ?\d{1,2}[日일]",
)
DATE = rf"^(?:(?:[a-z]{{3,9}},? )?(?:{'|'.join(_DAYS)})(?:[t ,:]+{_TIME})?|{_TIME})$"

_VALUE = re.compile(f"^{ANY_NUMBER}$|{DATE}")
_TO_PLAIN = str.maketrans(PLAIN_CHARACTERS)


def is_value(cell: str) -> bool:
    """Whether a cell holds a number or a date, as data do and names seldom do."""
    return len(cell) < 100 and bool(_VALUE.match(cell.translate(_TO_PLAIN).lower()))


def shown_text(cell: str) -> str:
    """A cell as a reader of the file sees it: without padding, or the exponent that `cell_text` adds."""
    return cell[:-2] if cell.endswith("e0") and is_value(cell) else cell.strip()


def cell_text(cell: object) -> str | None:
    """A typed cell as text. A fraction gets an exponent, so that its point is never a thousands mark."""
    if isinstance(cell, float | np.floating | Decimal):
        text = str(cell).lower().removesuffix(".0")
        return text + "e0" if "." in text and "e" not in text else text
    if isinstance(cell, datetime.timedelta):
        return f"{datetime.datetime.min + abs(cell):%H:%M:%S}"
    return None if cell is None else str(cell)
