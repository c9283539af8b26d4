"""A party's own folder: files that are whole or absent, readable by their owner alone, and used by one process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import msgspec
import numpy as np

from hanse.errors import InputError, ProtocolError
from hanse.files import write_atomically
from hanse.network import wire

FORMAT = 1


def save_json(path: Path, value: object) -> None:
    document = {"format": FORMAT, **msgspec.to_builtins(value)}
    write_atomically(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n", private=True)


def load_json(path: Path, expected: Any) -> Any:
    """None if there is no such file."""
    with _reading(path):
        if not path.exists():
            return None
        document = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
        if document.pop("format", None) != FORMAT:
            raise InputError(f"This Hanse reads format {FORMAT} only. A newer one may have written it.", file=str(path))
        return msgspec.convert(document, expected)


def save_frame(path: Path, value: object) -> None:
    write_atomically(path, wire.Frame(value).chunks(size=1 << 24), private=True)


def load_frame(path: Path, expected: Any) -> Any:
    with _reading(path):
        return wire.decode(np.fromfile(path, np.uint8).data, expected) if path.exists() else None


@contextmanager
def only_process(folder: Path) -> Iterator[None]:
    """The lock goes with the process, however that ends."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError("Another Hanse process is using this folder.", file=str(folder)) from error
    except OSError as error:
        raise InputError(f"Cannot write here: {error.strerror}.", file=str(folder)) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read the file: {error.strerror}.", file=str(path)) from error
    except (msgspec.DecodeError, UnicodeDecodeError, ProtocolError, RecursionError) as error:
        raise InputError("The file is damaged, or is not of this kind.", file=str(path), evidence=str(error)) from error
