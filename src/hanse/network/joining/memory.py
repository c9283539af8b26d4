"""What a site keeps of a run, so that the same command goes on after a crash."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from hanse.arrays import Named
from hanse.data.images.listing import in_folder
from hanse.errors import InputError
from hanse.federation.holdings import Finished
from hanse.federation.requests import Pin
from hanse.federation.site import Site
from hanse.network.storage import load_frame, load_json, save_frame, save_json


class Part(Struct, frozen=True):
    run: str = ""
    approved: str = ""  # The study's fingerprint.
    sites: list[str] = []
    data: str = ""  # The digest of the file, once a sum has covered it.
    pin: Pin | None = None
    is_finished: bool = False


class Memory:
    def __init__(self, folder: Path) -> None:
        self._path, self._carried_path, self._finished_path = (folder / n for n in ("part.json", "carried", "finished"))
        self.part: Part = load_json(self._path, Part) or Part()
        self._carried: dict[int, Named] = {}

    def note(self, **changes: object) -> None:
        if (part := replace(self.part, **changes)) != self.part:
            save_json(self._path, part)
            self.part = part

    def enter(self, run: str, data: str) -> None:
        if run != self.part.run:
            self._carried_path.unlink(missing_ok=True)
            self._finished_path.unlink(missing_ok=True)
            self.note(run=run, data="", pin=None, is_finished=False)
        if self.part.data not in ("", data):
            raise InputError(
                "The file has changed since this run began. Its sums would differ by the changed rows and so expose "
                "them. Restore the file to go on."
            )

    def earlier_run(self, data: str) -> Part | None:
        """The last run, if it summed these very data."""
        return self.part if self.part.data == data else None

    def restore(self, site: Site) -> None:
        site.pin = self.part.pin
        site.holdings.carried = self._carried = load_frame(self._carried_path, dict[int, Named]) or {}
        site.holdings.finished = load_frame(self._finished_path, Finished)

    def keep(self, site: Site, data: str) -> None:
        """Before anything that depends on it is sent."""
        if site.holdings.carried is not self._carried:
            self._carried = site.holdings.carried
            save_frame(self._carried_path, self._carried)
        self.note(pin=site.pin, data=data)

    def keep_finished(self, site: Site) -> None:
        """Before the site says that it is done, since from then on a sum may come to depend on it."""
        save_frame(self._finished_path, site.holdings.finished)


def digest_of(*paths: Path | None, linked: Sequence[Path] = ()) -> str:
    """Of tables or folders of images, and of the image files that the tables name."""
    digests = [_of_folder(path) if path.is_dir() else _of_file(path) for path in filter(None, paths)]
    return " ".join([*digests, _of_texts(map(_of_file, linked))] if linked else digests)


def _of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _of_folder(folder: Path) -> str:
    """Names count, since they give the labels and the order."""
    return _of_texts(f"{path.relative_to(folder).as_posix()}\0{_of_file(path)}" for path in in_folder(folder)[0])


def _of_texts(texts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()
