"""Semi-synchronous rounds (Stripelis, Thompson and Ambite, 2021): every site trains for the same time."""

import math
from collections.abc import Mapping

from hanse.learning.gradient.recipe import Recipe

MOST_STEPS = 100_000  # Beyond a site's own epochs. It bounds what one wrong time can cost the others.


def steps_in_equal_time(
    recipe: Recipe,
    rows: Mapping[str, int],
    batch_seconds: Mapping[str, float],
    epochs: float,
    misses: Mapping[str, int],
) -> dict[str, int]:
    """The time is that of the slowest site's `epochs`. A site that has not been timed yet takes one epoch.

    A site that missed the last round may have slowed down, and can be timed again only if it is given less.
    """
    steps = {name: recipe.steps_per_epoch(count) for name, count in rows.items()}
    timed = [name for name in rows if name in batch_seconds]
    seconds = epochs * max((steps[name] * batch_seconds[name] for name in timed), default=0.0)
    for name in timed:
        steps[name] = min(_whole(seconds / batch_seconds[name]), allowed_steps(recipe, rows[name], epochs)[-1])
    return {name: max(count // 4 ** min(misses.get(name, 0), 20), 1) for name, count in steps.items()}


def allowed_steps(recipe: Recipe, rows: int, epochs: float | None) -> range:
    """What a site with so many rows agrees to. `epochs` is None in a synchronous round."""
    if epochs is None:
        return range(recipe.steps(rows), recipe.steps(rows) + 1)
    return range(1, max(_whole(max(epochs, 1) * recipe.steps_per_epoch(rows)), MOST_STEPS) + 1)


def _whole(steps: float) -> int:
    """Rounded down, but 2 * 114 * 0.3 / 0.03 is 2280."""
    return math.floor(steps * (1 + 1e-12))
