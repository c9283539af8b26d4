"""Which code this user has chosen to run. A model's folder may come from anyone, so it cannot vouch for itself."""

import contextlib
import os
from pathlib import Path

from hanse.study.code import Code


def home() -> Path:
    return Path(os.environ.get("HANSE_HOME") or Path.home() / ".hanse")


def is_trusted(code: Code) -> bool:
    return _mark(code).exists()


def trust(code: Code) -> None:
    with contextlib.suppress(OSError):  # Without a writable home, `predict` merely has to ask.
        _mark(code).parent.mkdir(parents=True, exist_ok=True)
        _mark(code).touch()


def _mark(code: Code) -> Path:
    return home() / "trusted-code" / code.digest
