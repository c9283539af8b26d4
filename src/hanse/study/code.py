"""Python code that a study brings: a model or a loss, named as file.py:function."""

import hashlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import Struct

from hanse.errors import HanseError, InputError, did_you_mean


class Code(Struct, frozen=True):
    """The text is kept, so what runs is what was fingerprinted and approved."""

    file: str
    function: str
    source: str

    @classmethod
    def read(cls, reference: str, folder: Path) -> "Code":
        file, _, function = reference.rpartition(":")
        if not (file.lower().endswith(".py") and function.isidentifier()):
            raise InputError(f"Write '{reference}' as file.py:function.")
        path = folder / file
        try:
            return cls(path.name, function, path.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise InputError(f"Cannot read the study's code: {reason}.", file=str(path)) from error

    @property
    def reference(self) -> str:
        return f"{self.file}:{self.function}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()

    def load(self) -> Callable[..., Any]:
        name = f"hanse_study_code_{self.digest[:16]}"
        if name not in sys.modules:
            # Registered first, because dataclasses look their module up while it runs.
            module = sys.modules[name] = ModuleType(name)
            try:
                with running_users_code("The study's code failed to load"):
                    exec(compile(self.source, f"<{self.file}>", "exec"), module.__dict__)
            except HanseError:
                del sys.modules[name]
                raise
        defined = vars(sys.modules[name])
        function: Callable[..., Any] | None = defined.get(self.function)
        if not callable(function):
            hint = did_you_mean(self.function, defined)
            raise InputError(f"There is no function '{self.function}' in it.{hint}", file=self.file)
        return function


@contextmanager
def running_users_code(failure: str) -> Iterator[None]:
    """Turn an exception into a message. Its text may quote data, so it stays evidence."""
    try:
        yield
    except HanseError:
        raise
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        places = [
            f"{frame.f_code.co_filename.strip('<>')}, line {line}: "
            for frame, line in frames
            if frame.f_globals.get("__name__", "").startswith(("hanse_study_code_", "__main__"))
        ]
        evidence = f"{''.join(places[-1:])}{type(error).__name__}: {error}"
        raise InputError(f"{failure}.", evidence=evidence) from error
