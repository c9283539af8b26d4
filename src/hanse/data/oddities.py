"""Signs that one site records a column in another unit, or with other codes, than the rest.

Honest sites differ too, so a gap is not enough: it must have the shape that the error would give it.
"""

import math
from typing import NamedTuple

import numpy as np

from hanse.arrays import Floats, Integers
from hanse.data.schema import FEWEST_SUBJECTS
from hanse.errors import listed

FEWEST_ELSEWHERE = 20

_USUAL_CODES = ((0, 1), (1, 2), (-1, 1))
_UNITS = {
    2.2: "pounds and kilograms",
    2.54: "centimetres and inches",
    7: "days and weeks",
    10: "millimetres and centimetres, or g/L and g/dL",
    12: "months and years",
    18: "mg/dL and mmol/L of glucose",
    30.4: "days and months",
    38.7: "mg/dL and mmol/L of cholesterol",
    52: "weeks and years",
    88.4: "µmol/L and mg/dL of creatinine",
    100: "centimetres and metres, or percent and a fraction",
    365: "days and years",
    1000: "grams and kilograms, or mm³ and mL",
}
_RARER_UNITS = (2.54, 7, 18, 30.4, 52)  # They must fit more closely to be named.
_USUAL_GAP = 0.3  # In the logarithm of a mean, between honest sites, even in a column that varies little.
_PLAIN_FACTOR = 5  # From here on, the means are evidence enough without the deviations.
_DEALT_FACTOR = 7  # Dealing people out by their target makes smaller ones.
_CLEAR_MAJORITY = 0.7  # Nearer to a half, honest sites mirror each other too often.
_SWAPPED_LOG_ODDS = 2.0


class Moments(NamedTuple):
    values: int
    mean: float
    deviation: float

    def without(self, part: "Moments") -> "Moments":
        count = self.values - part.values
        shift = part.values * (self.mean - part.mean) / count
        squares = self.values * self.deviation**2 - part.values * (part.deviation**2 + (part.mean - self.mean) ** 2)
        return Moments(count, self.mean + shift, math.sqrt(max(squares / count - shift**2, 0)))


class Company(NamedTuple):
    """The other sites, as one site sees them."""

    sites: int
    largest_share: float  # Of their rows, at one of them.
    is_dealt: bool  # A simulation deals people out by their target, so sites differ on purpose.

    def could_be_one_site(self, share: float) -> bool:
        """Whether a fault in this share of their rows may be just one site's. A lone other site is no safer a guess."""
        return self.sites > 1 and share < (1 + self.largest_share) / 2


def odd_numbers(values: Floats, people: int, pooled: Moments, company: Company) -> str | None:
    """What is odd about a site's values, as the rest of a sentence that starts with the column's name."""
    if people < FEWEST_SUBJECTS or pooled.values - len(values) < FEWEST_ELSEWHERE:
        return None
    mean = float(values.mean())
    centered = values - mean
    own = Moments(len(values), mean, math.sqrt(centered @ centered / len(values)))
    rest, low, high = pooled.without(own), float(values.min()), float(values.max())
    if np.any((values != low) & (values != high)):
        if low < 0 < high and abs(rest.mean) < rest.deviation:
            return _wider(values, own, rest, people)
        return _other_unit(own, rest, people, company)
    if (codes := _two_codes(rest)) is None:
        is_blank = low == high == 0 and people >= FEWEST_ELSEWHERE and rest.mean > 2.5 * rest.deviation > 0
        advice = "If 0 means missing, list it in 'data.missing'."
        return f"is always 0 here, and averages {rest.mean:.3g} at the other sites. {advice}" if is_blank else None
    labels = [str(code) for code in codes]
    if not {low, high} <= set(codes):
        is_common = np.mean(~np.isin(values, codes)) * people >= FEWEST_SUBJECTS
        return _other_coding([f"{value:g}" for value in sorted({low, high})], labels) if is_common else None
    here, there = (np.abs(np.array(codes[::-1]) - part.mean) / (codes[1] - codes[0]) for part in (own, rest))
    return _swapped(labels, here, there, people, company)


def odd_labels(labels: list[str], own: Integers, pooled: Integers, company: Company) -> str | None:
    """As `odd_numbers`, from the people with each label."""
    rest, people = np.maximum(pooled - own, 0), int(own.sum())
    if people < FEWEST_SUBJECTS or rest.sum() < FEWEST_ELSEWHERE:
        return None
    here, there = own / people, rest / rest.sum()
    # A label of its own is nothing odd, unless it stands in for one that the site should have met.
    if here[rest == 0].sum() >= 0.1 and there[own == 0].sum() >= max(0.1, FEWEST_SUBJECTS / people):
        return _other_coding(*([labels[place] for place in np.flatnonzero(counts)] for counts in (own, rest)))
    return _swapped(labels, here, there, people, company)


def _other_unit(own: Moments, rest: Moments, people: int, company: Company) -> str | None:
    if own.mean * rest.mean <= 0 or not rest.deviation or not own.deviation:
        return None
    factor, (own_spread, rest_spread) = own.mean / rest.mean, (abs(m.deviation / m.mean) for m in (own, rest))
    gap, spread = math.log(factor), max(own_spread, rest_spread)
    # The more that people differ, the more sites may, by their kind of patient and by chance.
    if abs(gap) < _USUAL_GAP + spread * (1 + 3 * math.sqrt(1 / people + 1 / rest.values)):
        return None
    if company.is_dealt and abs(gap) < math.log(_DEALT_FACTOR):
        return None
    # A unit scales the deviation too, which an older or a sicker cohort does not.
    if abs(gap) < math.log(_PLAIN_FACTOR) and abs(math.log(own.deviation / rest.deviation) / gap - 1) > 0.6:
        return None
    # If only a share of the others' rows were in another unit, the mix would show as extra variance. Solve for it.
    extra = max((1 + rest_spread**2) / (1 + own_spread**2) - 1, 0)
    if company.could_be_one_site(1 / (1 + extra / (1 - factor) ** 2)):
        return None
    return f"averages {own.mean:.4g} here and {rest.mean:.4g} at the other sites. " + _ask_unit(factor, rest_spread)


def _wider(values: Floats, own: Moments, rest: Moments, people: int) -> str | None:
    """Around zero only the deviation shows a unit. A narrow one says nothing: one wide site widens everyone's rest."""
    least = _PLAIN_FACTOR * rest.deviation
    if people < 2 * FEWEST_SUBJECTS or own.deviation < least or np.median(np.abs(values)) < least / 2:
        return None
    return f"has a standard deviation of {own.deviation:.4g} here and {rest.deviation:.4g} at the other sites. " + (
        _ask_unit(own.deviation / rest.deviation, 0.2)
    )


def _ask_unit(factor: float, spread: float) -> str:
    """Sites' true means differ by about `spread`, so more than one factor may fit."""
    misfits = {unit: abs(abs(math.log(factor)) - math.log(unit)) for unit in _UNITS}
    misfits |= {unit: 3 * misfits[unit] for unit in _RARER_UNITS}
    nearest = sorted(misfits, key=misfits.__getitem__)[:2]
    most = min(0.02 + spread, 0.5, misfits[nearest[0]] + 0.2)
    fitting = [f"{unit:,} ({_UNITS[unit]})" for unit in nearest if misfits[unit] <= most]
    return "Is it in another unit?" + (f" A factor of {' or '.join(fitting)} would fit." if fitting else "")


def _two_codes(rest: Moments) -> tuple[int, int] | None:
    """Two values fix the variance, given the mean. A site with other codes among them would raise it."""
    for low, high in _USUAL_CODES:
        if math.isclose((rest.mean - low) * (high - rest.mean), rest.deviation**2, abs_tol=1e-9):
            return (low, high) if rest.deviation > 1e-4 else None
    return None


def _other_coding(here: list[str], there: list[str]) -> str:
    return f"holds {listed(here)} here, and {listed(there)} at the other sites. Is it coded in another way?"


def _swapped(labels: list[str], here: Floats, there: Floats, people: int, company: Company) -> str | None:
    """Whether the site's commonest label and the others' have changed places. `here` and `there` are shares."""
    mine, theirs = int(here.argmax()), int(there.argmax())
    pair_here, pair_there = here[mine] + here[theirs], there[mine] + there[theirs]
    if company.is_dealt or mine == theirs or min(pair_here, pair_there) < _CLEAR_MAJORITY:
        return None
    if here[theirs] * people < 0.5:
        return None  # A site with only one of the two, such as a women's clinic, shows no mirror image.
    own, rest = here[mine] / pair_here, min(there[theirs] / pair_there, 0.999)
    own_odds, rest_odds = (math.log(share / (1 - share)) for share in (own, rest))
    # How much better the swap explains the site's rows. The more sites, the likelier that one looks swapped by chance.
    evidence = people * pair_here * (2 * own - 1) * rest_odds
    if rest < _CLEAR_MAJORITY or own_odds + rest_odds < _SWAPPED_LOG_ODDS or own_odds < rest_odds / 3:
        return None
    if evidence < math.log(1000 * company.sites):
        return None
    # A swapped site that holds most of the other rows turns their shares round, though not all the way.
    if company.largest_share > 0.5 and company.could_be_one_site((own + rest - 1) / (2 * own - 1)):
        return None
    return (
        f"is '{labels[mine]}' for {here[mine]:.0%} here and for {there[mine]:.0%} at the other sites. "
        f"Are '{labels[mine]}' and '{labels[theirs]}' swapped?"
    )
