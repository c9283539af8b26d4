"""When two column names, or two labels, are the same although people typed them differently."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

Value = bool | int | float | str

_NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)


def tidy(text: str) -> str:
    """Text with one form for each character and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())


def name_key(name: str) -> str:
    """'Age at scan', 'AGE_AT_SCAN' and 'age-at-scan' are one column."""
    return re.sub(r"[ _-]+", "_", tidy(name).casefold())


def label_text(value: Value) -> str:
    """A label as it is shown. Numbers have one spelling, so that 1 and 1.0 are one label."""
    text = tidy(str(value))
    if not _NUMBER.fullmatch(text):
        return text
    plain = f"{Decimal(text):f}"
    plain = plain.rstrip("0").rstrip(".") if "." in plain else plain
    return "0" if plain == "-0" else plain


@lru_cache(maxsize=1 << 14, typed=True)  # Every site of a simulation asks about the same labels.
def label_key(value: Value) -> str:
    """'Male', 'male ' and 'MALE.' are one label."""
    text = label_text(value).casefold()
    return text.rstrip(".") or text


def label_order(label: str) -> tuple[bool, Decimal, str]:
    """Sorts numbers by value, then words."""
    is_number = bool(_NUMBER.fullmatch(label))
    return not is_number, Decimal(label if is_number else 0), label_key(label)


def in_groups(digits: str) -> str:
    """A fingerprint as people read it to each other."""
    return "-".join(digits[start : start + 4] for start in range(0, len(digits), 4))
