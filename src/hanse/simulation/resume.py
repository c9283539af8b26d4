"""Going on with a long simulation after an interruption."""

import hashlib
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from hanse.federation.gradient.progress import Progress
from hanse.federation.requests import Snapshot
from hanse.network.storage import load_frame, save_frame
from hanse.report.record import Round
from hanse.simulation.driver import DriverState
from hanse.study.code import Code
from hanse.study.study import Study
from hanse.version import VERSION

SECONDS_BETWEEN_SAVES = 5.0
MOST_SHARE_OF_TIME = 0.05


class Saved(Struct, frozen=True):
    progress: Progress
    exponents: dict[str, dict[str, int]]
    driver: DriverState
    rounds: list[Round]


def identity_of(study: Study) -> str | None:
    """Changes with the settings, the code, or a data file's size or time. None if any of them is only in memory."""
    sources = [source for source in (*study.sources.values(), study.to_divide) if source is not None]
    files = [file for source in sources for file in (source.file, source.test_file) if file is not None]
    code = [own for own in (study.own_model, study.own_loss) if own is not None]
    if not (all(isinstance(file, Path) and file.exists() for file in files) and all(isinstance(c, Code) for c in code)):
        return None
    if study.settings.data.image and any(file.suffix.lower() != ".parquet" for file in files):
        return None  # The table points to images, whose changes it would not show.
    paths = [path for file in files for path in (file, *sorted(file.rglob("*") if file.is_dir() else ()))]
    stamps = [(str(path.resolve()), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
    options = [source.options for source in sources]
    return hashlib.sha256(
        msgspec.json.encode([VERSION, study.fingerprint, list(study.sources), stamps, options])
    ).hexdigest()


class Resumption:
    """The file is named for the study's identity, so no other study's state is ever taken up."""

    def __init__(self, study: Study, folder: Path | None) -> None:
        identity = folder and identity_of(study)
        self._path = folder / f"simulation-{identity[:32]}" if folder and isinstance(identity, str) else None
        self.saved: Saved | None = load_frame(self._path, Saved) if self._path else None
        self._due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def keep(self, snapshot: Snapshot, driver: DriverState, rounds: list[Round]) -> None:
        began = time.monotonic()
        if self._path is not None and began >= self._due:
            save_frame(self._path, Saved(snapshot.state, snapshot.exponents, driver, rounds))
            self._due = time.monotonic() + max(SECONDS_BETWEEN_SAVES, (time.monotonic() - began) / MOST_SHARE_OF_TIME)

    def finish(self) -> None:
        if self._path is not None and self._path.exists():
            self._path.unlink()
            if not any(self._path.parent.iterdir()):
                self._path.parent.rmdir()
