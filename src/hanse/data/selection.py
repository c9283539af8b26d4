"""What a study says about columns and rows: names, patterns, missing marks and rules."""

import operator
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np

from hanse.arrays import Flags
from hanse.data.schema import label_positions
from hanse.data.tables import Column, Reading
from hanse.names import Value, label_text, name_key
from hanse.study.settings import Condition, Data, FileOptions, Rule, Settings

Marks = list[Value] | Mapping[str, list[Value]]

_key = lru_cache(maxsize=1 << 16)(name_key)


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matches(name: str, pattern: str) -> bool:
    """* and ? are wildcards. Brackets are not, since column names carry units in them."""
    if _key(name) == _key(pattern):
        return True
    return is_pattern(pattern) and fnmatchcase(_key(name), _key(pattern).replace("[", "[[]"))


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(matches(name, pattern) for pattern in patterns)


def marks_for(name: str, marks: Marks) -> list[Value]:
    if isinstance(marks, list):
        return marks
    return [mark for pattern, own in marks.items() if matches(name, pattern) for mark in own]


def declared_labels(name: str, data: Data) -> list[str] | None:
    declared = data.categorical if isinstance(data.categorical, dict) else {}
    labels = next((labels for pattern, labels in declared.items() if matches(name, pattern)), None)
    return [label_text(label) for label in labels] if labels else None


def role_columns(data: Data) -> list[str]:
    """The columns that have a job other than being a feature."""
    return [name for name in (data.target, data.event, data.subject, data.split, data.image) if name]


def is_offered(name: str, settings: Settings) -> bool:
    """Whether the study lets a column be a feature, or has it as its target."""
    data = settings.data
    if data.image or _key(name) in {
        _key(role) for role in (*role_columns(data), settings.simulation.site_column or "")
    }:
        return _key(name) == _key(data.target)
    return matches_any(name, ["*"] if data.features is None else data.features) and not matches_any(name, data.ignore)


def is_used(name: str, settings: Settings) -> bool:
    """A column that chooses or groups rows shows in the sums, as a feature does."""
    roles = [*role_columns(settings.data), *settings.data.keep, *filter(None, [settings.simulation.site_column])]
    return is_offered(name, settings) or matches_any(name, roles)


def is_named(name: str, data: Data) -> bool:
    """Whether the study asks for a column by name, and so overrules a guess that it is an identifier."""
    named = [feature for feature in data.features or () if not is_pattern(feature)]
    return matches_any(name, [data.target, *named, *data.categorical])


def reading(data: Data, options: FileOptions, also_expected: Iterable[str] = ()) -> Reading:
    named = [*role_columns(data), *data.keep, *(data.features or ()), *data.categorical, *also_expected]
    expected = tuple(name for name in named if not is_pattern(name))
    return Reading(
        expect=expected,
        columns=tuple(data.columns),
        sheet=options.sheet,
        decimal=options.decimal,
        encoding=options.encoding,
    )


def satisfies(column: Column, rule: Rule) -> Flags:
    """A missing value meets no bound and is in no list."""
    if not isinstance(rule, Condition):
        return _is_among(column, rule if isinstance(rule, list) else [rule])
    holds = ~_is_among(column, rule.exclude) if rule.exclude else np.ones(len(column.absent()), bool)
    bounds = {operator.ge: rule.min, operator.le: rule.max, operator.gt: rule.above, operator.lt: rule.below}
    for compare, bound in bounds.items():
        if bound is not None:
            holds &= compare(column.numbers(), bound)
    return holds


def _is_among(column: Column, values: list[Value]) -> Flags:
    return label_positions(column, [label_text(value) for value in values]) >= 0
