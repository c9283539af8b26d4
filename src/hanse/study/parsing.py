"""From what users typed to checked settings, with errors that say what to type instead."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from hanse.errors import InputError, did_you_mean, listed
from hanse.study.settings import FileOptions, Section, Settings

MOST_STUDY_BYTES = 4_000_000
SOURCE_KEYS = ("file", "test_file", *FileOptions.__struct_fields__)  # Local to a machine, so not settings.

S = TypeVar("S", bound=Section)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MOST_STUDY_BYTES:
            raise InputError(f"A study file may hold at most {MOST_STUDY_BYTES:,} bytes. Is this a data file?")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the study file: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError("The study file is not UTF-8 text. Save it again as UTF-8.") from error
    except RecursionError as error:
        raise InputError("The study file nests its values too deeply.") from error
    except ValueError as error:
        raise InputError(f"This is not valid TOML: {error}.{_toml_hint(text, str(error))}") from error


def _toml_hint(text: str, complaint: str) -> str:
    place = re.search(r"line (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    hints = {
        "```": "Remove the code fence (```) around the study.",
        "\\": "Write a Windows path with forward slashes, or in 'single quotes'.",
        "\u00a0": "The line has a no-break space, as text copied from a page does. Type it again.",
        "\u201c": 'Use straight quotes (") rather than curly ones.',
    }
    return next((f" {hint}" for sign, hint in hints.items() if sign in line), f" The line is: {line[:200]}")


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """'training.rounds=5' as a key and a value. Words need no quotes."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"Write '{assignment}' as table.key=value, for example training.rounds=5.")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return key.strip(), text.strip()


def with_changes(tables: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which each dotted key has its new value."""
    changed = dict(tables)
    for key, value in changes.items():
        head, dot, rest = key.partition(".")
        inner = changed.get(head, {})
        if dot and not isinstance(inner, Mapping):
            raise InputError(f"Cannot set '{key}': '{head}' is not a table.")
        changed[head] = with_changes(inner, {rest: value}) if dot else value
    return changed


def convert(table: object, section: type[S], path: str = "") -> S:
    if not isinstance(table, Mapping):
        raise InputError(f"'{path[:-1]}' must be a table: put its keys under a line [{path[:-1]}].")
    fields = {field.encode_name: field for field in msgspec.structs.fields(section)}
    for key in table:
        if key not in fields:
            raise InputError(f"Unknown key '{path}{key}'.{_suggest_key(str(key), path)}")
    values = {}
    for name, field in fields.items():
        if _is_section(field.type):
            values[field.name] = convert(table.get(name, {}), field.type, f"{name}.")
        elif name in table:
            values[field.name] = _convert_value(table[name], field.type, path + name)
        elif field.required:
            raise InputError(f"The study needs '{path}{name}'.")
    return section(**values)


def _is_section(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Section)


def _suggest_key(key: str, path: str) -> str:
    if path.startswith("sites."):
        return did_you_mean(key, SOURCE_KEYS) or f" The keys here are {listed(SOURCE_KEYS)}."
    if key in FileOptions.__struct_fields__:
        return f' It belongs with a file: under [sites], as name = {{ file = "...", {key} = "..." }}.'
    known = [f"simulation.{name}" for name in SOURCE_KEYS]
    for table in msgspec.structs.fields(Settings):
        inner = table.type.__struct_encode_fields__ if _is_section(table.type) else ()
        known += [table.name, *(f"{table.name}.{name}" for name in inner)]
    elsewhere = [name for name in known if name.rpartition(".")[2] == key]
    if elsewhere:
        table_name = elsewhere[0].rpartition(".")[0]
        return f" It belongs under [{table_name}]." if table_name else " It belongs above the first table."
    siblings = [name.rpartition(".")[2] for name in known if name.rpartition(".")[0] == path[:-1]]
    return did_you_mean(key, siblings) or f" The keys here are {listed(siblings, 30)}."


def _convert_value(value: object, annotation: Any, key: str) -> Any:
    try:
        # Not strict, so that a number in quotes is still a number.
        return msgspec.convert(value, annotation, strict=False)
    except (msgspec.ValidationError, RecursionError) as error:
        literals = [option for option in (annotation, *get_args(annotation)) if get_origin(option) is Literal]
        words: list[Any] = [word for option in literals for word in get_args(option)]
        if words and (isinstance(value, str) or isinstance(words[0], int)):
            others = " or a number" if any(_is_numeric(option) for option in get_args(annotation)) else ""
            advice = f"Choose from {listed(words)}{others}.{did_you_mean(str(value), map(str, words))}"
            raise InputError(f"'{key}' cannot be '{value}'. {advice}") from error
        complaint = str(error).replace("`", "").replace(" | null", "").replace("$", key)
        raise InputError(f"'{key}' has a wrong value. {complaint}.") from error


def _is_numeric(annotation: object) -> bool:
    return float in get_args(annotation)
