"""Telling measurements from identifiers, free text and dates, which must not become features unasked."""

import re
from enum import IntEnum

import numpy as np

from hanse.arrays import Floats
from hanse.data.tables import Column
from hanse.names import tidy

FEWEST_ROWS_TO_JUDGE = 10
MOST_UNDECLARED_LABELS = 100
MOST_LIKELY_CLASSES = 20  # More distinct whole numbers than this are taken as a quantity.

_PERSON = "patient|pat|pt|subject|subj|sub|participant|person|record|case|study|sample|hospital|encounter|visit"
_IDENTIFIER_NAME = re.compile(
    rf"""
    (.*\ )?(id|uid|uuid|guid|pid|eid|rid|mrn|ssn|nhs|identifier|accession|pseudonym|pseudo|alias)(\ .*)?
    | ({_PERSON})\ ?(id|no|nr|nbr|num|number|code|key|name)
    | patient|subject|participant|person|record|case|index|row|no|nr|number|serial|unnamed\ \d+
    | ((first|last|sur|full|family|given)\ ?)?name|e\ ?mail|(tele)?phone(\ number)?|address|post\ ?code|zip\ ?(code)?
    """,
    re.VERBOSE,
)
_CLASS_NAME = re.compile(r"(.* )?(label|class|category|digit|diagnosis)")
_DATE_NAME = re.compile(r"(.* )?(date|datum|dob|birthdate|timestamp)( .*)?")
_SERIAL = re.compile(r"[a-z][-_ ]?\d{3}|[0-9a-f]{12}")  # As in P-0042, or a hash.
_SPREADSHEET_DAY_OF_1910 = 3654
_USUAL_CODES_FOR_MISSING = (-99999, -9999, -999, -99, 999, 9999, 99999)


class Content(IntEnum):
    EMPTY = 0
    NUMBERS = 1
    LABELS = 2
    DATES = 3
    IDENTIFIERS = 4  # Free text too.


def content_of(column: Column) -> Content:
    """What one site's rows suggest that a column is."""
    if column.kind == "empty":
        return Content.EMPTY
    if column.kind == "dates":
        return Content.DATES
    if _is_named_as_identifier(column):
        return Content.IDENTIFIERS
    if column.kind == "text":
        return Content.IDENTIFIERS if is_free_text(column) else Content.LABELS
    if column.kind == "numbers":
        values = observed(column)
        if _DATE_NAME.fullmatch(_words(column.name)) and values.min() >= _SPREADSHEET_DAY_OF_1910:
            return Content.DATES
        if _counts_rows(values):
            return Content.IDENTIFIERS
    return Content.NUMBERS


def surely_identifies(column: Column) -> bool:
    """A site holds to this whatever the other sites make of the column."""
    if column.kind == "dates" or _is_named_as_identifier(column):
        return True
    return column.kind == "text" and len(column.labels().keys) >= max(0.9 * np.sum(~column.absent()), 20)


def is_named_as_class(name: str) -> bool:
    return _CLASS_NAME.fullmatch(_words(name)) is not None


def is_free_text(column: Column) -> bool:
    labels = column.labels()
    rows, distinct = int(np.sum(labels.codes >= 0)), len(labels.keys)
    if distinct > MOST_UNDECLARED_LABELS or distinct > max(20, rows / 10):
        return True
    if column.kind == "text" and distinct > 3 and all(map(_SERIAL.search, labels.keys)):
        return True
    return rows >= FEWEST_ROWS_TO_JUDGE and distinct > rows / 2


def observed(column: Column) -> Floats:
    values = column.numbers()
    absent = np.isnan(values)
    return values[~absent] if absent.any() else values


def are_distinct_whole_numbers(values: Floats) -> bool:
    # The first rows settle it for nearly every column, with no sort of the rest.
    return all(np.array_equal(run, np.rint(run)) and len(np.unique(run)) == len(run) for run in (values[:200], values))


def likely_code_for_missing(values: Floats) -> int | None:
    for extreme in (values.min(initial=0), values.max(initial=0)):
        if extreme in _USUAL_CODES_FOR_MISSING and np.abs(values[values != extreme]).max(initial=0) < abs(extreme) / 2:
            return int(extreme)
    return None


def _is_named_as_identifier(column: Column) -> bool:
    return bool(_IDENTIFIER_NAME.fullmatch(_words(column.name))) and len(column.labels().keys) > 3


def _counts_rows(values: Floats) -> bool:
    """Row numbers and serial numbers rise down the file, or fill most of their range."""
    if len(values) < FEWEST_ROWS_TO_JUDGE or not are_distinct_whole_numbers(values):
        return False
    return bool(np.all(np.diff(values) > 0) or (len(values) >= 20 and np.ptp(values) < 2 * len(values)))


def _words(name: str) -> str:
    """'PatientID' and 'patient_id' both as 'patient id'."""
    spaced = re.sub(r"(?<=[a-z])(?=I[Dd]\b|N[or]\b|Date)", " ", tidy(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))
