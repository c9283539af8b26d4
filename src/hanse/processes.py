"""Settings for a process that is Hanse's own. A program that imports Hanse keeps its own."""

import ctypes
import os
import platform
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from hanse.errors import HanseError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """Each round frees and takes the same arrays, and fresh pages cost more than the arithmetic on them."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 25)  # The most that every glibc accepts.
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 28)
        libc.mallopt(_M_ARENA_MAX, 1)


@contextmanager
def long_running() -> Iterator[None]:
    """For a party to a run, before it imports numpy or torch."""
    # Idle threads should sleep, not spin: a party mostly waits, and may share its cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    keep_freed_memory()
    # As Ctrl-C, which asyncio turns into an orderly cancellation.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    except KeyboardInterrupt:
        raise HanseError("Stopped on request. The same command goes on from where the run was.") from None
