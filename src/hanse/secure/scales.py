"""Finding a fixed-point scale that fits every site's values, from sums alone.

A scale is an exponent e: no site's value may exceed 2^e. With its values a site sends a ladder of flags, one
for each rung 2^(e + r) that its largest value exceeds. A raised flag is a uniform random word, so the sum of
the ladders shows how high the largest of all sites' values reached, but not whose it was or how many did.
"""

import os

import numpy as np

from hanse.arrays import Integers

RUNGS = np.array([-np.inf, -96, -48, -24, -16, -10, -8, -6, -4, -2, 0, 2, 4, 8, 16, 32, 96])
LOWEST_PRECISE_RUNG = -10  # Below it, too many of a word's bits would go unused.
ROOM_TO_GROW = 3  # Bits.
LEAST_EXPONENT, MOST_EXPONENT = -900, 900


def random_words(count: int) -> Integers:
    return np.frombuffer(os.urandom(8 * count), np.int64)


def ladder(peak: float, exponent: int) -> Integers:
    return np.where(peak > np.exp2(exponent + RUNGS), random_words(len(RUNGS)), 0)


def judge(summed_ladder: Integers, exponent: int, room: int = ROOM_TO_GROW) -> tuple[bool, int]:
    """Whether the sum on this scale is right and precise, and the scale to use next."""
    raised = np.flatnonzero(summed_ladder)
    if not len(raised):
        return True, exponent
    top = raised[-1]
    ceiling = RUNGS[top + 1] if top + 1 < len(RUNGS) else 2 * RUNGS[top]
    precise = RUNGS[top] >= LOWEST_PRECISE_RUNG or exponent == LEAST_EXPONENT
    following = int(np.clip(exponent + ceiling + room, LEAST_EXPONENT, MOST_EXPONENT))
    return bool(precise and RUNGS[top] < 0), following
