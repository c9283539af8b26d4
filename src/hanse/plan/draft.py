"""A first study file, written from the data."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hanse.data.tables import Reading, read_table
from hanse.errors import InputError, listed
from hanse.files import write_atomically
from hanse.names import label_text
from hanse.plan.guesses import Guesses, guess, site_names
from hanse.study.parsing import convert
from hanse.study.settings import FileOptions


@dataclass(frozen=True)
class Wishes:
    target: str
    columns: list[str]
    positive: list[str]
    event: str | None
    site_column: str | None
    file_options: Mapping[str, str | None]


def write_draft(files: Sequence[Path], wishes: Wishes, out: Path) -> list[str]:
    """Returns what its author should look at."""
    if out.exists():
        raise InputError("The file exists. Remove it, or choose another name with --out.", file=str(out))
    if wishes.site_column is not None and len(files) > 1:
        raise InputError("--site-column is for one file that holds all sites.")
    options = convert(wishes.file_options, FileOptions)
    named = [name for name in (wishes.event, wishes.site_column) if name]
    how = Reading((wishes.target, *named), tuple(wishes.columns), options.sheet, options.decimal, options.encoding)
    try:
        tables = [read_table(path, how) for path in files]
    except InputError as error:
        error.cause = error.cause.replace("data.columns", "--columns")
        raise
    for table in tables:
        for name in named:
            table.column(name)  # If it is missing, the error names the file.
    guesses = guess(tables, wishes.target, named)

    environment = Environment(
        loader=PackageLoader("hanse.plan", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["toml"] = _toml
    text = environment.get_template("draft.toml.jinja").render(
        name=out.absolute().parent.name if out.stem == "study" else out.stem,
        wishes=wishes,
        positive=[int(text) if text.isdecimal() else text for text in map(label_text, wishes.positive)],
        guesses=guesses,
        site_column=wishes.site_column or guesses.site_column,
        files=dict(zip(site_names(files), (_relative(path, out.parent) for path in files), strict=True)),
        options={key: value for key, value in wishes.file_options.items() if value is not None},
    )
    write_atomically(out, text.encode(errors="replace"))
    return _doubts(guesses, wishes, len(files))


def _doubts(guesses: Guesses, wishes: Wishes, file_count: int) -> list[str]:
    doubts = {
        f"'{wishes.target}' is taken as several classes. If it is a quantity, or means yes above some value, "
        "change 'task' or set 'positive'.": guesses.task_is_doubtful and not (wishes.positive or wishes.event),
        f"'{guesses.image}' is taken to hold images, so no other column is a feature.": guesses.image,
        f"Ignored as identifiers, free text or dates: {listed(guesses.ignore)}.": guesses.ignore,
        f"Values of '{guesses.subject}' repeat, so it is taken to say whose each row is.": guesses.subject,
        f"Taken as quantities, but they may be codes: {listed(guesses.codes)}. See 'categorical'.": guesses.codes,
        f"A value that may stand for missing occurs in {listed(guesses.missing)}. See 'missing'.": guesses.missing,
        "No column names the site, so the rows are dealt to three sites at random.": (
            file_count == 1 and not (wishes.site_column or guesses.site_column)
        ),
    }
    return [*guesses.faults, *(doubt for doubt, applies in doubts.items() if applies)]


def _relative(path: Path, folder: Path) -> str:
    path, folder = path.resolve(), folder.resolve()
    is_near = path.is_relative_to(folder.parent) and folder.parent != Path(folder.anchor)
    return Path(os.path.relpath(path, folder) if is_near or path.is_relative_to(folder) else path).as_posix()


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(own)}" for key, own in value.items()) + " }"
    # JSON's strings, numbers and arrays are TOML's too, except that TOML forbids a bare delete character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
