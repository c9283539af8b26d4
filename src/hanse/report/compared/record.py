"""What a comparison keeps of its runs."""

from typing import Any

from msgspec import Struct

from hanse.federation.costs import Cost
from hanse.models.metrics import Metric, Scores
from hanse.report.compared.intervals import over_seeds
from hanse.report.fairness import Fairness, fairness
from hanse.report.glossary import LOWER_IS_BETTER
from hanse.report.record import Record

Values = dict[str, float]


class Run(Struct, frozen=True, kw_only=True):
    seed: int
    fingerprint: str
    seconds: float
    target: str | None = None  # What it predicted. Scores on different targets cannot be ranked.
    algorithm: str | None = None
    metrics: Values = {}
    pooled: Values = {}  # The baseline, if the study asks for it.
    rounds: dict[int, Values] = {}
    costs: dict[int, Cost] = {}  # Up to each round that was scored.
    cost: Cost | None = None
    fairness: Fairness | None = None
    notes: list[str] = []
    failure: str | None = None

    @classmethod
    def of(cls, record: Record, seconds: float) -> "Run":
        target, data = record.schema.target, record.settings.data
        return cls(
            seed=record.settings.seed,
            fingerprint=record.fingerprint,
            seconds=seconds,
            target=f"{target.task} of {target.column}" + (f", {data.positive}" if data.positive is not None else ""),
            algorithm=record.algorithm,
            metrics=_values(record.scores),
            pooled=_values(record.baselines.pooled) if record.baselines else {},
            rounds={done.number: _values(done.scores) for done in record.rounds if done.scores},
            costs={done.number: done.cost for done in record.rounds if done.scores and done.cost},
            cost=record.costs.total if record.costs else None,
            fairness=fairness(record),
            notes=record.notes,
        )


class Setting(Struct, frozen=True):
    label: str
    changes: dict[str, Any]
    runs: list[Run]  # One for each seed, in the same order in every setting.

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.failure is None]

    @property
    def failures(self) -> dict[str, list[str]]:
        """The seeds that failed, by cause."""
        seeds: dict[str, list[str]] = {}
        for run in self.runs:
            if run.failure is not None:
                seeds.setdefault(run.failure, []).append(f"seed {run.seed}")
        return seeds

    @property
    def scores(self) -> Scores:
        return _means([run.metrics for run in self.finished])

    @property
    def pooled(self) -> Scores:
        return _means([run.pooled for run in self.finished])

    @property
    def worst_site(self) -> Scores:
        return _means([{own.metric: own.worst.value} for own in self._fairness if own.metric and own.worst])

    @property
    def deviation_over_sites(self) -> Scores:
        return _means([{own.metric: own.standard_deviation or 0.0} for own in self._fairness if own.metric])

    @property
    def _fairness(self) -> list[Fairness]:
        return [run.fairness for run in self.finished if run.fairness]

    def is_whole(self, name: str) -> bool:
        """Whether every seed has this metric. A mean without the runs that failed flatters a setting."""
        return all(name in run.metrics for run in self.runs)

    def curve(self, name: str) -> dict[int, Metric]:
        """Only rounds that all finished runs scored, or the line would jump where one stopped early."""
        scored = [{number for number, values in run.rounds.items() if name in values} for run in self.finished]
        shared = sorted(set.intersection(*scored)) if scored else []
        return {number: over_seeds([run.rounds[number][name] for run in self.finished]) for number in shared}


class Goal(Struct, frozen=True):
    """What users call the target: the quality that costs are counted up to."""

    metric: str
    value: float
    is_given: bool  # Or else chosen from the runs.

    def is_met_by(self, values: Values) -> bool:
        if (own := values.get(self.metric)) is None:
            return False
        return own <= self.value if self.metric in LOWER_IS_BETTER else own >= self.value


class Compared(Struct, frozen=True):
    name: str
    varied: list[str]
    seeds: list[int]
    settings: list[Setting]
    goal: Goal | None = None


def _values(scores: Scores) -> Values:
    return {name: metric.value for name, metric in scores.items() if metric.value is not None}


def _means(runs: list[Values]) -> Scores:
    names = dict.fromkeys(name for values in runs for name in values)
    return {name: over_seeds([values[name] for values in runs if name in values]) for name in names}
