"""The log of all that a site sends. An entry is on disk before its message leaves.

Each line is JSON, holds the hash of the line before, and is signed with the site's key. So a line cannot be changed,
added or removed without that key. The end is anchored twice: by a signed head beside the log, and at the coordinator.
"""

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from msgspec import Struct
from msgspec.structs import replace

from hanse.errors import HanseError, InputError, ProtocolError
from hanse.files import write_error
from hanse.network.identity import certificates
from hanse.network.identity.certificates import DER
from hanse.network.identity.roster import SIGNATURE
from hanse.network.identity.site import SiteIdentity

LOG_FILE, HEAD_FILE = "sent.log", "sent.head"
_HEAD_BYTES = 512
_FORMAT = 1


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    number: int = 0
    time: datetime | None = None
    what: str
    readable_by: str = ""  # Empty for an event in which nothing was sent.
    sites: list[str] = []  # In the sum.
    size: int = 0
    sha256: str = ""
    content: Any = None  # A reply in full. For a sum, the shapes of its arrays.
    format: int = 0
    site: str = ""
    certificate: bytes = b""  # Where the site's process starts: the key that signs from here on.
    previous: str = ""


class _Line(Struct, frozen=True):
    entry: msgspec.Raw
    signature: bytes


class _Head(Struct, frozen=True):
    head: str
    signature: bytes


class TamperedError(HanseError):
    pass


class Log:
    def __init__(self, folder: Path, identity: SiteIdentity) -> None:
        assert identity.certificate is not None
        self._folder, self._key = folder, identity.key
        self._number, self._hash, self._one_entry_at_a_time = 0, "", threading.Lock()
        with self._writing():
            self._file = _open_private(folder / LOG_FILE)
            self._head_file = _open_private(folder / HEAD_FILE)
            for line in self._file:
                if not line.endswith(b"\n"):  # Cut short by a crash, so its message was never sent.
                    self._file.truncate(self._file.tell() - len(line))
                    break
                self._number, self._hash = self._number + 1, hashlib.sha256(line).hexdigest()
            self._file.seek(0, os.SEEK_END)
        start = Entry(what="The site's process started", format=_FORMAT, site=identity.site)
        # Appending signs a new head, which must not cover up a cut. A crash may have come before the first head.
        has_begun = self._number > 1 or _read_head(folder) is not None
        is_cut = has_begun and not _is_whole(folder, identity)
        self.add(replace(start, certificate=identity.certificate.public_bytes(DER)))
        with self._writing():
            os.fsync(self._head_file.fileno())  # An old head does no harm after a power cut, but an absent one does.
        if is_cut:
            self.note_gap()

    @property
    def head(self) -> str:
        return f"{self._number}:{self._hash}"

    def add(self, entry: Entry, durably: bool = True) -> None:
        with self._one_entry_at_a_time:
            self._add(entry, durably)

    def _add(self, entry: Entry, durably: bool) -> None:
        entry = replace(entry, number=self._number + 1, time=certificates.now(), previous=self._hash)
        spelled = msgspec.json.encode(entry)
        line = (
            msgspec.json.encode(_Line(msgspec.Raw(spelled), self._key.sign(b"hanse log" + spelled, SIGNATURE))) + b"\n"
        )
        with self._writing():
            self._file.write(line)
            self._file.flush()
            self._number, self._hash = self._number + 1, hashlib.sha256(line).hexdigest()
            if durably:
                os.fsync(self._file.fileno())
                head = _Head(self.head, self._key.sign(b"hanse head" + self.head.encode(), SIGNATURE))
                self._head_file.seek(0)
                self._head_file.write(msgspec.json.encode(head).ljust(_HEAD_BYTES))
                self._head_file.flush()
                self.durable_head = self.head

    def holds(self, head: str) -> bool:
        with (self._folder / LOG_FILE).open("rb") as file:
            return any(head == f"{number}:{hashlib.sha256(line).hexdigest()}" for number, line in enumerate(file, 1))

    def note_gap(self) -> None:
        self.add(Entry(what=GAP))

    def close(self) -> None:
        for file in (self._file, self._head_file):
            with contextlib.suppress(OSError):  # What could not be written has been reported.
                file.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise write_error(error, self._folder / LOG_FILE) from error


GAP = "Entries that this log once held are missing"


def verified_entries(
    folder: Path, site: str, authority: x509.Certificate, anchor: str | None = None
) -> Iterator[Entry]:
    """The entries, up to the first fault. `anchor` is a head that the coordinator recorded."""
    path, previous, key, has_gap = folder / LOG_FILE, "", None, False
    if not path.is_file():
        raise InputError("There is no site's log in this folder.", file=str(folder))
    anchor = anchor and anchor.strip().lower()
    if anchor is not None and not re.fullmatch(r"\d+:[0-9a-f]{64}", anchor):
        raise InputError("Give the site's log_head in full: a number, a colon, and 64 letters and digits.")
    head = _read_head(folder)
    wanted = {anchor, head.head if head else f"the signed one in {HEAD_FILE}"} - {None}
    with path.open("rb") as file:
        for number, text in enumerate((text for text in file if text.endswith(b"\n")), 1):
            try:
                line = msgspec.json.decode(text, type=_Line)
                entry = msgspec.json.decode(line.entry, type=Entry)
                key = certificates.site_key(entry.certificate, site, authority) if entry.certificate else key
                if key is None or (entry.number, entry.previous) != (number, previous):
                    raise InvalidSignature
                key.verify(line.signature, b"hanse log" + bytes(line.entry), SIGNATURE)
                previous = hashlib.sha256(text).hexdigest()
                if head is not None and head.head == f"{number}:{previous}":
                    key.verify(head.signature, b"hanse head" + head.head.encode(), SIGNATURE)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InvalidSignature, ProtocolError) as error:
                raise TamperedError(f"The log was altered at line {number}.", file=str(path)) from error
            wanted.discard(f"{number}:{previous}")
            has_gap |= entry.what == GAP
            yield entry
    if wanted or has_gap:
        raise TamperedError("The log was cut short: entries that it once held are missing.", file=str(path))


def _is_whole(folder: Path, identity: SiteIdentity) -> bool:
    try:
        for _ in verified_entries(folder, identity.site, identity.authority):
            pass
    except TamperedError:
        return False
    return True


def _read_head(folder: Path) -> _Head | None:
    try:
        return msgspec.json.decode((folder / HEAD_FILE).read_bytes(), type=_Head)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _open_private(path: Path) -> BinaryIO:
    return os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600), "r+b")
