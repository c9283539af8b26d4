"""Classes. With two, the second is the positive one and the model's single output is its log-odds."""

from dataclasses import dataclass

import numpy as np

from hanse.arrays import Floats, Named
from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.models import metrics
from hanse.models.metrics import Metric, Scores

LARGEST_LOG_ODDS = 30.0  # Beyond it, probabilities differ from 0 or 1 by less than 1e-13.


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=1, keepdims=True)
    result: Floats = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


@dataclass(frozen=True)
class Classification:
    target: Target

    @property
    def is_binary(self) -> bool:
        return len(self.target.classes) == 2

    @property
    def outputs(self) -> int:
        return 1 if self.is_binary else len(self.target.classes)

    @property
    def metric_names(self) -> tuple[str, ...]:
        by_class = ("sensitivity", "specificity") if self.is_binary else ()
        return ("auc", "accuracy", "balanced_accuracy", *by_class, "loss")

    @property
    def ranked_classes(self) -> range:
        """The classes that each get an AUC against the rest."""
        return range(1 if self.is_binary else 0, len(self.target.classes))

    def log_probabilities(self, outputs: Floats) -> Floats:
        return log_softmax(np.column_stack([np.zeros(len(outputs)), outputs]) if self.is_binary else outputs)

    def log_odds(self, outputs: Floats) -> Floats:
        """Of each ranked class against the rest."""
        if self.is_binary:
            return outputs
        logs = np.clip(self.log_probabilities(outputs), -LARGEST_LOG_ODDS, -np.exp(-LARGEST_LOG_ODDS))
        odds: Floats = logs - np.log(-np.expm1(logs))
        return odds

    def total_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"rows": (), "hits": (), "loss": (2,)}

    def totals(self, outputs: Floats, rows: Rows) -> Named:
        logs, truth = self.log_probabilities(outputs), rows.targets
        losses = -logs[np.arange(len(truth)), truth]
        hits = np.sum(logs.argmax(axis=1) == truth)
        return {"rows": np.array(len(truth)), "hits": hits, "loss": np.array([losses.sum(), losses @ losses])}

    def metrics(self, totals: Named) -> Scores:
        rows = float(totals["rows"])
        return {
            "accuracy": metrics.proportion(float(totals["hits"]), rows, "There are no rows."),
            "loss": metrics.mean(totals["loss"][0], totals["loss"][1], rows),
        }

    def class_totals(self, outputs: Floats, rows: Rows) -> Named:
        truth, count = rows.targets, len(self.target.classes)
        is_hit = self.log_probabilities(outputs).argmax(axis=1) == truth
        return {"rows": np.bincount(truth, minlength=count), "hits": np.bincount(truth[is_hit], minlength=count)}

    def class_metrics(self, totals: Named) -> Scores:
        rows, hits = totals["rows"], totals["hits"]
        scores = {"balanced_accuracy": _balanced_accuracy(hits, rows)}
        if self.is_binary:
            scores["sensitivity"] = metrics.proportion(hits[1], rows[1], "No row is of the positive class.")
            scores["specificity"] = metrics.proportion(hits[0], rows[0], "No row is of the negative class.")
        return scores

    def predictions(self, outputs: Floats) -> Named:
        probabilities = np.exp(self.log_probabilities(outputs))
        names = [f"probability_{label}" for label in self.target.classes]
        likeliest = np.array(self.target.classes)[probabilities.argmax(axis=1)]
        return {"prediction": likeliest, **dict(zip(names, probabilities.T, strict=True))}


def _balanced_accuracy(hits: Floats, rows: Floats) -> Metric:
    hits, rows = hits[rows > 0], rows[rows > 0]
    if len(rows) < 2:
        return metrics.undefined("The rows hold only one class.")
    # One more hit and one more miss keep a class with no misses from looking certain.
    smoothed = (hits + 1) / (rows + 2)
    variance = np.sum(smoothed * (1 - smoothed) / rows) / len(rows) ** 2
    return metrics.normal(float(np.mean(hits / rows)), variance, 0.0, 1.0)
