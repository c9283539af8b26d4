import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hanse.learning.gradient.recipe import Rate, Recipe
from hanse.learning.gradient.schedule import NO_ROW, schedule


def batches_of(padded):
    return [batch[batch != NO_ROW].tolist() for batch in padded if batch[0] != NO_ROW]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), st.integers(1, 20), st.integers(1, 3))
def test_each_epoch_holds_each_row_once_whoever_else_is_drawn(counts, size, epochs):
    recipe, seeds = Recipe(learning_rate=Rate(1), batch_size=size, local_epochs=epochs), range(7, 7 + len(counts))
    for count, seed, padded in zip(
        counts, seeds, schedule(recipe, counts, list(map(recipe.steps, counts)), seeds), strict=True
    ):
        batches = batches_of(padded)
        assert batches == batches_of(schedule(recipe, [count], [recipe.steps(count)], [seed])[0])
        assert (np.sort(np.concatenate(batches).reshape(epochs, count)) == np.arange(count)).all()
        assert all(min(2, size, count) <= len(batch) <= size + 1 for batch in batches)


def test_every_row_is_as_likely_in_every_place_and_epochs_differ():
    recipe = Recipe(learning_rate=Rate(1), batch_size=8, local_epochs=2)
    orders = schedule(recipe, [8] * 4000, [recipe.steps(8)] * 4000, range(4000))
    counts = np.array([np.bincount(orders[:, 0, place], minlength=8) for place in range(8)])
    assert np.abs(counts - 500).max() < 90
    assert abs(np.mean(orders[:, 0] == orders[:, 1]) - 1 / 8) < 0.02
