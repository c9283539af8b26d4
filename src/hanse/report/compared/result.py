"""A finished comparison, and its result.json. docs/compare.md describes it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from hanse.files import write_atomically
from hanse.report.compared import reaching, verdicts
from hanse.report.compared.record import Compared, Run, Setting
from hanse.report.result import REPORT_FILE, RESULT_FILE
from hanse.version import VERSION

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Comparison:
    """The keys of result.json are its attributes, and its items: `comparison.best`, `comparison["settings"]`."""

    record: Compared

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in (document := self.to_dict()):
            raise AttributeError(key)
        return document[key]

    def __repr__(self) -> str:
        return f"Comparison({self.record.name!r}, settings={[setting.label for setting in self.record.settings]})"

    def to_dict(self) -> dict[str, Any]:
        record = self.record
        name, order = verdicts.headline(record), verdicts.ranked(record)
        leads = {other.label: verdicts.lead(order[0], other, name) for other in order[1:] if name}
        spent = {row.label: _to_target(row) for row in reaching.rows(record)}
        return {
            "format": FORMAT,
            "name": record.name,
            "hanse_version": VERSION,
            "varied": record.varied,
            "seeds": record.seeds,
            "metric": name,
            "best": order[0].label if order else None,
            "verdicts": verdicts.verdicts(record),
            "cautions": verdicts.cautions(record),
            "target": msgspec.to_builtins(record.goal),
            "settings": [
                {
                    **_setting(setting),
                    "behind_best": msgspec.to_builtins(leads.get(setting.label)),
                    "to_target": spent.get(setting.label),
                }
                for setting in record.settings
            ],
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        from hanse.report.compared.page import render  # The plotting library is slow to import.

        write_atomically(Path(folder) / RESULT_FILE, msgspec.json.format(msgspec.json.encode(self.to_dict())) + b"\n")
        write_atomically(Path(folder) / REPORT_FILE, render(self.record).encode())


def _setting(setting: Setting) -> dict[str, Any]:
    scores = setting.scores
    return {
        "label": setting.label,
        "changes": setting.changes,
        "metrics": {name: metric.value for name, metric in scores.items()},
        "intervals": {name: [metric.low, metric.high] for name, metric in scores.items() if metric.low is not None},
        "worst_site": {name: metric.value for name, metric in setting.worst_site.items()},
        "deviation_over_sites": {name: metric.value for name, metric in setting.deviation_over_sites.items()},
        "failed_runs": len(setting.runs) - len(setting.finished),
        "runs": [_run(run) for run in setting.runs],
    }


def _to_target(row: reaching.Row) -> dict[str, Any]:
    return {"seeds_reached": row.reached, **{key: row.figures.get(key) for key in reaching.COLUMNS}}


def _run(run: Run) -> dict[str, Any]:
    rounds = [
        {"round": number, "metrics": values, "cost": msgspec.to_builtins(run.costs.get(number))}
        for number, values in run.rounds.items()
    ]
    return {key: value for key, value in msgspec.to_builtins(run).items() if key != "costs"} | {"rounds": rounds}
