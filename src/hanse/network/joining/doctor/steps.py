"""What a step finds, and how long it may take."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal, NamedTuple, TypeVar

STEP_SECONDS = 5.0

T = TypeVar("T")


class Finding(NamedTuple):
    verdict: Literal["ok", "FAILED", "skipped"]
    words: str


def in_time(work: Callable[[], T], steps: float = 1) -> T:
    """A socket's timeout covers neither a look-up nor an answer that trickles in."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(steps * STEP_SECONDS)
