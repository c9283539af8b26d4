"""What the coordinator keeps, so that the same command goes on after a crash."""

import secrets
import shutil
from collections import deque
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hanse.arrays import Named
from hanse.errors import InputError
from hanse.federation.costs import Books
from hanse.federation.gradient.progress import Progress
from hanse.federation.remote import Past
from hanse.federation.requests import Pin, Snapshot, Step
from hanse.files import write_error
from hanse.network.protocol import AnyStandingNotice, Finish
from hanse.network.storage import load_frame, load_json, save_frame, save_json
from hanse.report.record import Round


class Run(Struct, frozen=True):
    id: str
    fingerprint: str
    sites: list[str]
    starts: int = 0
    port: int = 0
    has_failed: bool = False
    delivered: list[str] = []  # The sites that have the final model.


class Ending(Struct, frozen=True):
    finish: Finish
    standing: list[AnyStandingNotice]


class _Snapshot(Struct, frozen=True):
    state: Progress
    exponents: dict[str, dict[str, int]]
    books: Books | None = None


class _Heard(Struct, frozen=True):
    log_heads: dict[str, str]


class Checkpoint:
    def __init__(self, folder: Path, fingerprint: str, sites: list[str], restart: bool) -> None:
        self._path = folder / "run.json"
        run: Run | None = load_json(self._path, Run)
        is_same = run is not None and (run.fingerprint, run.sites) == (fingerprint, sites)
        if run is not None and not (is_same or restart) and self._holds_work(folder / run.id):
            raise InputError(
                "This folder holds an unfinished run of a study with other settings. Restore them to go on with it, "
                "or give it up with --restart.",
                file=str(folder.parent),
            )
        if run is None or restart or not is_same or run.has_failed:
            run = Run(secrets.token_hex(16), fingerprint, sites, port=run.port if run else 0)
        self.run = run
        self.note(starts=run.starts + 1)
        self._folder = folder / run.id
        for other in folder.iterdir():
            if other.is_dir() and other != self._folder:
                shutil.rmtree(other)
        self._steps = len(list(self._folder.glob("step-*")))
        self._jobs: set[int] = set()  # Whose models are stored.

    @property
    def has_begun(self) -> bool:
        return self._steps > 0

    @property
    def has_trained(self) -> bool:
        return (self._folder / "snapshot").exists()

    def note(self, **changes: object) -> None:
        self.run = replace(self.run, **changes)
        save_json(self._path, self.run)

    def past(self) -> tuple[Past, Books | None]:
        steps = deque(load_frame(self._folder / f"step-{number}", Step) for number in range(self._steps))
        saved = load_frame(self._folder / "snapshot", _Snapshot)
        if saved and (underway := saved.state.underway):
            underway.bases = {job: load_frame(self._folder / f"job-{job}", Named) for job in underway.workers}
            self._jobs = set(underway.bases)
        snapshot = saved and Snapshot(saved.state, saved.exponents)
        return Past(self.run.starts, steps, snapshot, load_frame(self._folder / "pin", Pin)), saved and saved.books

    def store(self, record: Step | Pin) -> None:
        save_frame(self._folder / (f"step-{self._steps}" if isinstance(record, Step) else "pin"), record)
        self._steps += isinstance(record, Step)

    def store_snapshot(self, snapshot: Snapshot, books: Books) -> None:
        """The model that a job starts from is written once, so that a commit writes no more when sites are many."""
        state: Progress = snapshot.state
        bases = state.underway.bases if state.underway else {}
        for job in bases.keys() - self._jobs:
            save_frame(self._folder / f"job-{job}", bases[job])
        state = replace(state, underway=state.underway and replace(state.underway, bases={}))
        save_frame(self._folder / "snapshot", _Snapshot(state, snapshot.exponents, books))
        for job in self._jobs - bases.keys():
            (self._folder / f"job-{job}").unlink()
        self._jobs = set(bases)

    def add_round(self, done: Round) -> None:
        """A line that a crash cuts short belongs to a round that will be run again, so each starts a new line."""
        path = self._folder / "rounds"
        try:
            with path.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode(done))
        except OSError as error:
            raise write_error(error, path) from error

    def rounds(self) -> dict[int, Round]:
        path, rounds = self._folder / "rounds", {}
        for line in path.read_bytes().split(b"\n") if path.exists() else ():
            try:
                done = msgspec.json.decode(line, type=Round)
            except msgspec.DecodeError:
                continue
            rounds[done.number] = done
        return rounds

    def log_heads(self) -> dict[str, str]:
        heard: _Heard | None = load_json(self._folder / "log-heads.json", _Heard)
        return heard.log_heads if heard else {}

    def store_log_heads(self, heads: dict[str, str]) -> None:
        save_json(self._folder / "log-heads.json", _Heard(heads))

    def end(self, ending: Ending) -> None:
        save_frame(self._folder / "ending", ending)
        for path in (*self._folder.glob("step-*"), *self._folder.glob("job-*"), self._folder / "snapshot"):
            path.unlink(missing_ok=True)  # The opened sums are no longer needed, so they are not kept.

    def ending(self) -> Ending | None:
        ending: Ending | None = load_frame(self._folder / "ending", Ending)
        return ending

    @staticmethod
    def _holds_work(folder: Path) -> bool:
        return (folder / "rounds").exists() and not (folder / "ending").exists()
