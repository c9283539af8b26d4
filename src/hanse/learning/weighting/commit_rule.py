"""When an asynchronous site stops training and sends its model, under validation weighting."""

import math
import statistics
from collections.abc import Sequence

MOST_EPOCHS = 20
SMOOTHING = 0.5
TYPICAL_CYCLES = slice(2, 22)


class Misses:
    """An epoch misses if the smoothed validation loss does not fall by `threshold` of itself."""

    def __init__(self, first_loss: float, threshold: float, allowed: int) -> None:
        self._smoothed, self._threshold, self._left = first_loss, threshold, allowed

    def goes_on(self, loss: float) -> bool:
        before, self._smoothed = self._smoothed, SMOOTHING * self._smoothed + (1 - SMOOTHING) * loss
        self._left -= not self._smoothed < before - self._threshold * abs(before)
        return self._left >= 0


def most_epochs(cycles: Sequence[tuple[int, int]]) -> int:
    """From a site's cycles, each with its epochs and its staleness: the batches that others sent meanwhile.

    After 22, a cycle also ends when its staleness reaches the median of cycles 3 to 22. That moment is foreseen from
    the last cycle's staleness for each epoch, so that a job need not ask the coordinator as it goes.
    """
    if len(cycles) < TYPICAL_CYCLES.stop or not cycles[-1][1]:
        return MOST_EPOCHS
    typical, (epochs, staleness) = statistics.median(own for _, own in cycles[TYPICAL_CYCLES]), cycles[-1]
    return min(max(math.ceil(typical * epochs / staleness), 1), MOST_EPOCHS)
