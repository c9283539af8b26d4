"""Running a study over a grid of settings and seeds."""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hanse.errors import HanseError, InputError
from hanse.files import StorageError, write_atomically
from hanse.report.compared.goal import Wish, reached_by_all, scored_by_round
from hanse.report.compared.record import Compared, Run, Setting
from hanse.report.compared.result import Comparison
from hanse.report.result import MODEL_FOLDER, Result, check_writable
from hanse.simulation.compare_grid import Vary, grid
from hanse.simulation.resume import identity_of
from hanse.simulation.simulate import simulate
from hanse.study.study import Study

if TYPE_CHECKING:
    from distributed import Client

RUNS_FOLDER = "runs"


def compare(
    study: Study | str | os.PathLike[str],
    vary: Vary,
    seeds: int = 3,
    out: str | os.PathLike[str] | None = None,
    *,
    target: float | str | None = None,
    progress: Callable[[str], None] = lambda _: None,
    workers: int | None = None,
    cluster: "str | Client | None" = None,
) -> Comparison:
    """Simulate every combination of the values in `vary`, such as {"training.rounds": [5, 10]}, with each seed.

    `target`, such as 0.75 or "mae=5", is the quality that each setting's costs are counted up to.
    With `out`, also write the result and the report, and reuse the runs that have finished there. A run that
    fails is recorded as such. Only if all of them fail is an error raised, after the report is written.
    """
    study = study if isinstance(study, Study) else Study.load(study)
    cells, folder = grid(study, vary, seeds), None if out is None else Path(out)
    wish, goal = None if target is None else Wish.parse(target), None
    if wish is not None:
        data = cells[0].studies[0].settings.data
        wish.check("survival" if data.event else data.task)
    if folder is not None:
        check_writable(folder)
        if (folder / MODEL_FOLDER).exists():
            raise InputError("This folder holds a single run, whose report would be replaced.", file=str(folder))
    settings: list[Setting] = []
    for cell in cells:
        runs: list[Run] = []
        for one in cell.studies:
            number = len(settings) * seeds + len(runs) + 1
            heading = f"Run {number:,} of {len(cells) * seeds:,} ({cell.label}, seed {one.settings.seed})"
            announce = partial(_under_heading, progress, heading)
            start = partial(simulate, one, progress=announce, workers=workers, cluster=cluster)
            runs.append(_stored_or_new(one, start, folder, announce))
            if wish is not None and goal is None and runs[-1].failure is None:
                goal = wish.goal(scored_by_round(runs[-1]))  # The data may be what settles the task.
        settings.append(Setting(cell.label, cell.changes, runs))
    goal = goal or reached_by_all([run for setting in settings for run in setting.finished])
    varied = list(dict.fromkeys(key for cell in cells for key in cell.changes))
    comparison = Comparison(Compared(study.settings.name, varied, [run.seed for run in runs], settings, goal))
    if folder is not None:
        progress("Writing the report")
        comparison.save(folder)
    if not any(setting.finished for setting in settings):
        raise HanseError(f"Every run failed. The first: {settings[0].runs[0].failure}")
    return comparison


def _under_heading(progress: Callable[[str], None], heading: str, step: str) -> None:
    progress(f"{heading}: {step}")


def _stored_or_new(
    study: Study, start: Callable[..., Result], folder: Path | None, announce: Callable[[str], None]
) -> Run:
    if folder is None or (identity := identity_of(study)) is None:
        return _attempt(study, start, announce)
    state = folder / RUNS_FOLDER / identity[:32]
    stored = state.with_suffix(".json")
    if (run := _read(stored)) is not None and run.cost is not None:
        announce("Finished earlier")
        return run
    run = _attempt(study, partial(start, state=state), announce)
    # A failure is tried again next time, as its cause may have passed. Data that changed meanwhile have no identity.
    if run.failure is None and identity_of(study) == identity:
        write_atomically(stored, msgspec.json.encode(run))
        shutil.rmtree(state, ignore_errors=True)
    return run


def _read(stored: Path) -> Run | None:
    try:
        return msgspec.json.decode(stored.read_bytes(), type=Run)
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def _attempt(study: Study, start: Callable[[], Result], announce: Callable[[str], None]) -> Run:
    began = time.perf_counter()
    try:
        return Run.of(start().record, time.perf_counter() - began)
    except StorageError:
        raise  # A full disk would fail all the other runs too.
    except Exception as error:  # Such as running out of memory with the largest model of the grid.
        failure = str(error) if isinstance(error, HanseError) else f"{type(error).__name__}: {error}"
    failure = failure.replace(" The last good model is kept.", "")  # A comparison keeps no models.
    announce(f"Failed. {failure}")
    seconds = time.perf_counter() - began
    return Run(seed=study.settings.seed, fingerprint=study.fingerprint, seconds=seconds, failure=failure)
