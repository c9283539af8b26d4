"""A number to predict: any value, or a count, for which the model gives the logarithm of the mean."""

import math
from dataclasses import dataclass

import numpy as np

from hanse.arrays import Floats, Named
from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.models import metrics
from hanse.models.metrics import Metric, Scores


@dataclass(frozen=True)
class Regression:
    target: Target
    outputs = 1
    metric_names = ("mae", "rmse", "r2", "loss")

    def values(self, outputs: Floats) -> Floats:
        return self.target.center + self.target.scale * outputs[:, 0]

    def losses(self, predicted: Floats, truth: Floats) -> Floats:
        return (predicted - truth) ** 2

    def total_shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(["rows", "absolute", "squared", "fourth", "truth", "spread"], ()) | {
            "loss": (2,)
        }

    def totals(self, outputs: Floats, rows: Rows) -> Named:
        with np.errstate(all="ignore"):  # A total that is not finite is refused when it is sent.
            predicted = self.values(outputs)
            squares, losses = (predicted - rows.targets) ** 2, self.losses(predicted, rows.targets)
            centered = rows.targets - self.target.mean
            return {
                "rows": np.array(len(rows)),
                "absolute": np.sqrt(squares).sum(),
                "squared": squares.sum(),
                "fourth": np.array(squares @ squares),
                "truth": centered.sum(),
                "spread": centered @ centered,
                "loss": np.array([losses.sum(), losses @ losses]),
            }

    def metrics(self, totals: Named) -> Scores:
        rows = float(totals["rows"])
        squared = metrics.mean(float(totals["squared"]), float(totals["fourth"]), rows)
        bounds = (squared.value, squared.low, squared.high)
        variance = float(totals["spread"]) / rows - (float(totals["truth"]) / rows) ** 2
        if variance > 1e-12 * totals["spread"] / rows:
            value, high, low = (None if bound is None else 1 - bound / variance for bound in bounds)
            explained = Metric(value, low, high)
        else:
            explained = metrics.undefined("The target is the same in all these rows.")
        value, low, high = (None if bound is None else math.sqrt(bound) for bound in bounds)
        return {
            "mae": metrics.mean(float(totals["absolute"]), float(totals["squared"]), rows),
            "rmse": Metric(value, low, high),
            "r2": explained,
            "loss": metrics.mean(totals["loss"][0], totals["loss"][1], rows),
        }

    def predictions(self, outputs: Floats) -> Named:
        return {"prediction": self.values(outputs)}


class Count(Regression):
    def values(self, outputs: Floats) -> Floats:
        return np.exp(outputs[:, 0])

    def losses(self, predicted: Floats, truth: Floats) -> Floats:
        """Poisson deviance."""
        ratio = np.where(truth > 0, truth / predicted, 1.0)
        deviances: Floats = 2 * (truth * np.log(ratio) - truth + predicted)
        return deviances
