"""Where one party's data are, and how its files were saved. None of it is part of the agreed study."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hanse.errors import InputError
from hanse.study.parsing import convert
from hanse.study.settings import FileOptions

_AS_FOUND = FileOptions()


@dataclass(frozen=True)
class Source:
    file: Any  # The path of a table or a folder or, in Python, a data frame, a pair of tensors or a Dataset.
    test_file: Any = None
    options: FileOptions = _AS_FOUND

    @classmethod
    def of(cls, given: Any, folder: Path, key: str) -> "Source":
        """From a path or data alone, or from a table with `file` and the other keys."""
        table = dict(given) if isinstance(given, Mapping) else {"file": given}
        file, test_file = (_resolved(table.pop(name, None), folder) for name in ("file", "test_file"))
        options = convert(table, FileOptions, f"{key}.")
        if file is None or isinstance(file, int | float | list):
            raise InputError(f"'{key}' must name a file.")
        return cls(file, test_file, options)

    @property
    def holds_tensors(self) -> bool:
        return isinstance(self.file, tuple) or any(kind.__name__ == "Dataset" for kind in type(self.file).__mro__)


def _resolved(data: Any, folder: Path) -> Any:
    if isinstance(data, str):
        data = data.replace("\\", "/")  # A study written on Windows runs everywhere.
    return folder / os.path.expanduser(data) if isinstance(data, str | os.PathLike) else data  # noqa: PTH111
