"""Writing to a terminal or a log. Names from users' files stay text, and never become control codes."""

import io
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

SECONDS_BETWEEN_LOG_LINES = 5.0
_CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def use_any_text() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(*lines: str, stream: TextIO | None = None) -> None:
    print(_harmless("\n".join(lines)), file=stream or sys.stdout, flush=True)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner with the current step on a terminal. In a log, a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("Starting") as status:
            yield lambda step: status.update(Text(_harmless(step)))
        return
    last = time.monotonic()

    def log(step: str) -> None:
        nonlocal last
        if time.monotonic() - last >= SECONDS_BETWEEN_LOG_LINES:
            last = time.monotonic()
            say(step, stream=sys.stderr)

    yield log


def _harmless(text: str) -> str:
    return _CONTROL_CODES.sub(lambda code: code[0].encode("unicode_escape").decode(), text)
