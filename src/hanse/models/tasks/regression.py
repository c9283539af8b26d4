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
        return {"rows": (), "truth": (), "sums": (4,), "squares": (4,), "error by spread": ()}

    def totals(self, outputs: Floats, rows: Rows) -> Named:
        with np.errstate(all="ignore"):  # A total that is not finite is refused when it is sent.
            predicted, centered = self.values(outputs), rows.targets - self.target.mean
            errors = np.abs(predicted - rows.targets)
            terms = np.array([errors, errors**2, self.losses(predicted, rows.targets), centered**2])
            return {
                "rows": np.array(len(rows)),
                "truth": centered.sum(),
                "sums": terms.sum(axis=1),
                "squares": (terms**2).sum(axis=1),
                "error by spread": terms[1] @ terms[3],
            }

    def metrics(self, totals: Named) -> Scores:
        rows = float(totals["rows"])
        absolute, squared, loss, _ = map(metrics.mean, totals["sums"], totals["squares"], [rows] * 4)
        value, low, high = (bound and math.sqrt(bound) for bound in (squared.value, squared.low, squared.high))
        return {"mae": absolute, "rmse": Metric(value, low, high), "r2": _explained(totals), "loss": loss}

    def predictions(self, outputs: Floats) -> Named:
        return {"prediction": self.values(outputs)}


def _explained(totals: Named) -> Metric:
    """R squared, with the delta method's interval for a ratio of two means."""
    (_, error, _, spread), (_, error_squares, _, spread_squares) = totals["sums"], totals["squares"]
    about_own_mean = spread - totals["truth"] ** 2 / totals["rows"]
    if about_own_mean <= 1e-12 * spread:
        return metrics.undefined("The target is the same in all these rows.")
    ratio = error / spread
    scatter = error_squares - 2 * ratio * totals["error by spread"] + ratio**2 * spread_squares
    return metrics.normal(1 - error / about_own_mean, scatter / about_own_mean**2, most=1.0)


class Count(Regression):
    def values(self, outputs: Floats) -> Floats:
        return np.exp(outputs[:, 0])

    def losses(self, predicted: Floats, truth: Floats) -> Floats:
        """Poisson deviance."""
        ratio = np.where(truth > 0, truth / predicted, 1.0)
        deviances: Floats = 2 * (truth * np.log(ratio) - truth + predicted)
        return deviances
