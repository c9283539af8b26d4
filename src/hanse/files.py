"""Writing files so that a crash or a full disk leaves the old content whole."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hanse.errors import HanseError, InputError


class StorageError(HanseError):
    """This machine could not keep something. Nothing that was already saved is lost."""


def write_atomically(
    path: Path, content: bytes | Iterable[bytes | bytearray | memoryview], private: bool = False
) -> None:
    with replacing(path, private) as partial, partial.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
    """An empty file to fill, which then takes the place of `path`."""
    # A name that does not change, so that what a killed process left is replaced rather than piled up.
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        try:
            partial.touch(0o600 if private else 0o666, exist_ok=False)
            mode = partial.stat().st_mode
            yield partial
            partial.chmod(mode)  # A library may have put a file of its own in its place.
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _sync_folder(path.parent)
    except OSError as error:
        raise write_error(error, path) from error


def write_error(error: OSError, path: Path) -> HanseError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
        advice = "What was saved before is whole. Make room, and run the same command again."
        return StorageError(f"Cannot write: {error.strerror}. {advice}", file=str(path))
    return InputError(f"Cannot write here: {error.strerror}.", file=str(path))


def _sync_folder(folder: Path) -> None:
    """So that the new name outlasts a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
