"""Cox's partial likelihood with Efron's rule for tied times, over one site's rows."""

import numpy as np

from hanse.arrays import Floats

LOWEST_LOG_RISK = -300.0  # Relative to the highest. Keeps every risk set's total above zero.


class RiskSets:
    """The d events at one time are d terms. Term j sees the rows at risk, less j/d of each tied event."""

    def __init__(self, times_and_events: Floats) -> None:
        times, self.events = times_and_events[:, 0], times_and_events[:, 1] > 0
        self._latest_first = np.argsort(-times, kind="stable")
        self._event_rows = self._latest_first[self.events[self._latest_first]]
        event_times, self._first_term, ties = np.unique(-times[self._event_rows], return_index=True, return_counts=True)
        self._time_of_term = np.repeat(np.arange(len(ties)), ties)
        place_in_tie = np.arange(len(self._event_rows)) - self._first_term[self._time_of_term]
        self._removed = place_in_tie / ties[self._time_of_term]
        self._last_at_risk = np.searchsorted(-times[self._latest_first], event_times, side="right") - 1
        self._first_time_at_risk = np.searchsorted(event_times, -times, side="left")

    def loss(self, log_risks: Floats) -> float:
        """Minus the log partial likelihood."""
        if not len(self._event_rows):
            return 0.0
        shifted = log_risks - log_risks.max()
        return float(np.log(self._term_totals(_risks(shifted)[:, None])).sum() - shifted[self.events].sum())

    def expected_events(self, log_risks: Floats) -> Floats:
        """Each row's cumulative hazard."""
        if not len(self._event_rows):
            return np.zeros(len(log_risks))
        risks = _risks(log_risks)
        hazards = 1 / self._term_totals(risks[:, None])[:, 0]
        by_time = np.add.reduceat(hazards, self._first_term)
        expected = np.append(np.cumsum(by_time[::-1])[::-1], 0.0)[self._first_time_at_risk]
        not_at_risk = np.add.reduceat(hazards * self._removed, self._first_term)
        expected[self._event_rows] -= not_at_risk[self._time_of_term]
        result: Floats = expected * risks
        return result

    def term_means(self, inputs: Floats, log_risks: Floats) -> Floats:
        """For each term, the mean of the inputs at risk, weighted by risk."""
        if not len(self._event_rows):
            return inputs[:0]
        risks = _risks(log_risks)[:, None]
        return self._term_totals(inputs * risks) / self._term_totals(risks)

    def _term_totals(self, values: Floats) -> Floats:
        at_risk = np.cumsum(values[self._latest_first], axis=0)[self._last_at_risk]
        tied = np.add.reduceat(values[self._event_rows], self._first_term)
        totals: Floats = at_risk[self._time_of_term] - self._removed[:, None] * tied[self._time_of_term]
        return totals


def _risks(log_risks: Floats) -> Floats:
    risks: Floats = np.exp(np.maximum(log_risks - log_risks.max(), LOWEST_LOG_RISK))
    return risks
