"""The studies that a comparison runs, all checked before the first one starts."""

import itertools
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from hanse.errors import InputError
from hanse.plan.plan import Plan
from hanse.study.parsing import parse_assignment
from hanse.study.study import FROM_PYTHON, Study

MOST_SEEDS, MOST_RUNS = 100, 1000
WHOLE_STUDY = "study"  # In place of a key, for sets of changes to any tables.
_TABLES = ("data", "simulation", "model", "training", "federation", "security")

Vary = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Cell:
    label: str
    changes: dict[str, Any]  # As plain data, for result.json.
    studies: list[Study]  # One for each seed.


def parse_vary(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """From a command line, such as ["training.rounds=5,10", "model.hidden=[8],[8,4]"]."""
    vary = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        items = list(_items(text))
        if not (equals and key and all(items)):
            raise InputError(f"Write '{assignment}' as table.key=a,b, for example training.rounds=5,10.")
        if key in vary:
            raise InputError(f"'{key}' is varied twice. Give all its values at once.")
        vary[key] = [parse_assignment(f"{key}={item}")[1] for item in items]
        if unread := [item for item, value in zip(items, vary[key], strict=True) if item[0] == "{" and item == value]:
            raise InputError(f'{unread[0]} is not a TOML table. Words in it need quotes: {{schedule="async"}}.')
    return vary


def grid(study: Study, vary: Vary, seeds: int) -> list[Cell]:
    _check_shape(vary, seeds)
    # Baselines cost a fit for each site, so they are run only if asked for, not by default.
    defaults = {} if study.sets("simulation", "baselines") else {"simulation.baselines": False}
    options = [_options(key, values, vary) for key, values in vary.items()]
    cells = []
    for chosen in itertools.product(*options):
        label = ", ".join(text for text, _ in chosen)
        changes = {key: value for _, own in chosen for key, value in own.items()}
        if len(changes) < sum(len(own) for _, own in chosen):
            raise InputError(f"With {label}: a key is varied twice. Give all its values at once.")
        try:
            studies = [study.changed({**defaults, **changes, "seed": study.settings.seed + n}) for n in range(seeds)]
            _check(studies[0])
        except InputError as error:
            raise InputError(
                f"With {label}: {error.cause}" if label else error.cause, file=error.file, evidence=error.evidence
            ) from error
        cells.append(Cell(label or study.settings.name, {key: _plain(v) for key, v in changes.items()}, studies))
    return cells


def _check_shape(vary: Vary, seeds: int) -> None:
    if not (isinstance(seeds, int) and 1 <= seeds <= MOST_SEEDS):
        raise InputError(f"The number of seeds must be from 1 to {MOST_SEEDS}.")
    if "seed" in vary:
        raise InputError("'seed' cannot be varied, as every setting gets the same seeds. Give their number instead.")
    for key, values in vary.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise InputError(f"Give '{key}' a list of one or more values to compare.")
    settings = math.prod(map(len, vary.values()))
    if settings * seeds > MOST_RUNS:
        raise InputError(
            f"{settings:,} settings times {seeds:,} seeds is {settings * seeds:,} runs, and the limit is {MOST_RUNS:,}."
        )


def _check(study: Study) -> None:
    plan, settings = Plan(study), study.settings
    if sites := settings.simulation.sites or len(study.sources):
        plan.check_site_count(sites)
    for source in filter(None, [study.to_divide, *study.sources.values()]):
        for file in (source.file, source.test_file):
            if isinstance(file, os.PathLike) and not os.path.lexists(file):
                raise InputError("There is no such file.", file=str(file))


def _options(key: str, values: Sequence[Any], vary: Vary) -> list[tuple[str, dict[str, Any]]]:
    """Each value's label, and the changes that it stands for."""
    options: dict[str, dict[str, Any]] = {}
    for place, value in enumerate(values, 1):
        changes = _changes(key, value)
        if key == WHOLE_STUDY and "name" in changes:
            label = str(changes.pop("name"))
        else:
            parts = [f"{_short(own, {*vary, *changes})}={_text(new, place)}" for own, new in changes.items()]
            label = ", ".join(parts) or f"{key} unchanged"
        if label in options:
            raise InputError(f"'{key}' is given {label} twice.")
        options[label] = changes
    return list(options.items())


def _changes(key: str, value: Any) -> dict[str, Any]:
    if key == WHOLE_STUDY:
        if not isinstance(value, Mapping):
            raise InputError(f"Give '{key}' tables of changes, such as {{training.rounds=5}}.")
        return {dotted: new for own, inner in value.items() for dotted, new in _table_changes(str(own), inner).items()}
    return _table_changes(key, value)


def _table_changes(key: str, value: Any) -> dict[str, Any]:
    """A table changes only the keys that it names, so the study's other keys and --set still hold."""
    if key in _TABLES and isinstance(value, Mapping):
        return {f"{key}.{own}": new for own, new in value.items()}
    return {key: value}


def _text(value: Any, place: int) -> str:
    plain = _plain(value)
    text = plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
    return f"{getattr(value, '__name__', type(value).__name__)} #{place}" if FROM_PYTHON in text else text


def _plain(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=lambda own: str(own) if isinstance(own, os.PathLike) else FROM_PYTHON)


def _short(key: str, among: Collection[str]) -> str:
    last = key.rpartition(".")[2]
    return last if sum(other.rpartition(".")[2] == last for other in among) == 1 else key


def _items(text: str) -> Iterator[str]:
    """Cut at the commas that are outside brackets and quotes."""
    start, depth, quote = 0, 0, ""
    for place, character in enumerate(text):
        if quote:
            quote = "" if character == quote else quote
        elif character in "\"'" and (depth or not text[start:place].strip()):
            quote = character
        elif character == "," and not depth:
            yield text[start:place].strip()
            start = place + 1
        else:
            depth += (character in "[{") - (character in "]}")
    yield text[start:].strip()
