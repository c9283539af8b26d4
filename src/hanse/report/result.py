"""A finished run, and its folder."""

import filecmp
import itertools
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from hanse.errors import InputError
from hanse.files import write_atomically, write_error
from hanse.models.card import CARD_FILE
from hanse.models.saved import WEIGHTS_FILE, TrainedModel
from hanse.report.document import document
from hanse.report.record import Record

RESULT_FILE, REPORT_FILE, MODEL_FOLDER, EARLIER_FOLDER = "result.json", "report.html", "model", "earlier"
_STAGED = ".model.new"


@dataclass(frozen=True, repr=False)
class Result:
    """The keys of result.json are its attributes, and its items: `result.metrics`, `result["sites"]`."""

    record: Record
    model: TrainedModel

    @cached_property
    def _document(self) -> dict[str, Any]:
        return document(self.record)

    def __getitem__(self, key: str) -> Any:
        return self._document[key]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._document:
            raise AttributeError(key)
        return self._document[key]

    def __repr__(self) -> str:
        return f"Result({self.name!r}, metrics={self.metrics})"

    def to_dict(self) -> dict[str, Any]:
        return document(self.record)

    def save(self, folder: str | os.PathLike[str]) -> Path | None:
        """Write the model, result.json and report.html. Returns where another run found there was moved to."""
        from hanse.report.page import render  # The plotting library is slow to import.

        folder = Path(folder)
        self.model.save(folder / _STAGED)
        moved_to = _take_in_staged_model(folder)
        write_atomically(folder / RESULT_FILE, msgspec.json.format(msgspec.json.encode(self._document)) + b"\n")
        write_atomically(folder / REPORT_FILE, render(self.record).encode())
        return moved_to


def check_writable(folder: Path) -> None:
    """Before the work, so that none of it is lost at the end."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError("The results cannot be written here, as it is not a writable folder.", file=str(nearest))


def _take_in_staged_model(folder: Path) -> Path | None:
    staged, model, shelf = folder / _STAGED, folder / MODEL_FOLDER, None
    names = [WEIGHTS_FILE, CARD_FILE]
    try:
        run = [*(model / name for name in names), folder / RESULT_FILE, folder / REPORT_FILE]
        found = [path for path in run if path.exists()]
        if found and filecmp.cmpfiles(staged, model, names, shallow=False)[0] != names:
            shelf = next(p for n in itertools.count(1) if not (p := folder / EARLIER_FOLDER / str(n)).exists())
            (shelf / MODEL_FOLDER).mkdir(parents=True)
            for path in found:
                path.rename(shelf / path.relative_to(folder))
        model.mkdir(exist_ok=True)
        for name in names:
            (staged / name).replace(model / name)
        staged.rmdir()
    except OSError as error:
        raise write_error(error, folder) from error
    return shelf
