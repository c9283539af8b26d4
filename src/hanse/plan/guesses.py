"""What the files suggest for a first study. For `hanse init`, which runs where the files are."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import numpy as np

from hanse.arrays import Floats
from hanse.data.cohort import SPLIT_WORDS
from hanse.data.identifiers import MOST_LIKELY_CLASSES, Content, content_of, likely_code_for_missing, observed
from hanse.data.images.listing import holds_images
from hanse.data.partition import numbered_sites
from hanse.data.tables import Column, Table
from hanse.errors import InputError
from hanse.names import name_key
from hanse.study.settings import Task

MOST_CODES = 10
_SITE_NAME = re.compile(r"(site|hospital|cent(er|re)|clinic|institution)(_?(id|name|code))?")


@dataclass
class Guesses:
    task: Task
    task_is_doubtful: bool
    site_column: str | None = None
    split: str | None = None
    subject: str | None = None
    image: str | None = None
    ignore: list[str] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)  # Numeric columns that may be categories.
    missing: dict[str, list[int]] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def guess(tables: Sequence[Table], target: str, taken: Sequence[str]) -> Guesses:
    guesses = Guesses(*_task([table.column(target) for table in tables]))
    names = {name_key(name): name for table in reversed(tables) for name in table.names}
    for key in map(name_key, [target, *taken]):
        names.pop(key, None)
    for key, name in names.items():
        try:
            if guesses.image is None and all(table.has(name) and holds_images(table.cells(name)) for table in tables):
                guesses.image = name
                continue
            columns = [table.column(name) for table in tables if table.has(name)]
            if len(tables) == 1 and guesses.site_column is None and _SITE_NAME.fullmatch(key):
                guesses.site_column = name
            else:
                _consider(name, columns, guesses)
        except InputError as error:
            guesses.faults.append(str(error))
    return guesses


def site_names(files: Sequence[Path]) -> list[str]:
    """'processed.cleveland.data' and 'processed.va.data' as 'cleveland' and 'va'."""
    words = [re.split(r"[._ /\\]+", os.fspath(path.absolute().with_suffix(""))) for path in files]
    start = _shared_start(words)
    end = _shared_start([own[start:][::-1] for own in words])
    names = ["-".join(own[start : len(own) - end])[:100] for own in words]
    is_usable = all(names) and len(set(map(name_key, names))) == len(names)
    return [f"site-{name}" if name.isdigit() else name for name in names] if is_usable else numbered_sites(len(files))


def _shared_start(lists: list[list[str]]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))))


def _task(columns: list[Column]) -> tuple[Task, bool]:
    if any(column.kind == "text" for column in columns):
        return "classification", False
    values = np.unique(np.concatenate([observed(column) for column in columns]))
    if np.any(values % 1) or len(values) > MOST_LIKELY_CLASSES:
        return "regression", False
    return "classification", len(values) > 2


def _consider(name: str, columns: list[Column], guesses: Guesses) -> None:
    contents = [content_of(column) for column in columns]
    if Content.DATES in contents or 2 * contents.count(Content.IDENTIFIERS) >= len(contents):
        guesses.ignore.append(name)
        if guesses.subject is None and Content.DATES not in contents and any(map(_names_people_twice, columns)):
            guesses.subject = name
    elif Content.LABELS in contents:
        found = {SPLIT_WORDS.get(key) for column in columns for key in column.labels().keys}
        if None not in found and len(found) > 1:
            guesses.split = name
    else:
        values = np.concatenate([observed(column) for column in columns])
        distinct = np.unique(values)
        if 2 < len(distinct) <= MOST_CODES and not np.any(distinct % 1):
            guesses.codes.append(name)
        code = 0 if _has_stray_zeros(distinct) else likely_code_for_missing(values)
        if code is not None:
            guesses.missing[name] = [code]


def _names_people_twice(column: Column) -> bool:
    codes = column.labels().codes
    return bool(np.all(codes >= 0)) and len(codes) / 50 < len(np.unique(codes)) < len(codes)


def _has_stray_zeros(distinct: Floats) -> bool:
    """Zeros far below all other values, as when a cholesterol of 0 stands for not measured."""
    return len(distinct) > 20 and distinct[0] == 0 and distinct[1] > np.median(distinct) / 4
