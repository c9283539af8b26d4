"""Against really leaving each person out."""

import numpy as np
import pytest

from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.data.subjects import Subjects
from hanse.learning.exact.leave_one_out import held_out_losses
from hanse.learning.exact.likelihood import SiteLikelihood, linear_predictor
from hanse.learning.exact.newton import Objective, Point

TARGETS = {
    "regression": Target("y", "regression"),
    "binary": Target("y", "classification", ["a", "b"]),
    "three classes": Target("y", "classification", ["a", "b", "c"]),
    "count": Target("y", "count"),
}


def fitted(site, strength):
    objective = Objective(np.ones((site.width, site.inputs.shape[1] + 1), bool), strength)
    coefficients = np.zeros(objective.free.shape)
    for _ in range(12):
        coefficients = coefficients + objective.step(Point(coefficients, site.curvature(coefficients)))[0]
    return objective, Point(coefficients, site.curvature(coefficients))


def test_a_share_of_the_people_gives_nearly_the_same_losses(monkeypatch):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(4000, 10))
    classes = np.argmax(inputs[:, :3] + rng.gumbel(size=(4000, 3)), axis=1)
    site = SiteLikelihood(Rows(inputs, classes, Subjects(4000)), TARGETS["three classes"], None)
    objective, point = fitted(site, 3.0)
    candidates = objective.candidates(point, np.array([0.3, 3.0, 30.0]))
    of_a_share = held_out_losses(site, candidates) - point.curvature.loss
    monkeypatch.setattr("hanse.learning.exact.leave_one_out.MOST_PEOPLE_HELD_OUT", 10**6)
    np.testing.assert_allclose(of_a_share, held_out_losses(site, candidates) - point.curvature.loss, rtol=0.1)


@pytest.mark.parametrize("offset_penalty", [None, 1.0])
@pytest.mark.parametrize("rows_each", [1, 3])
@pytest.mark.parametrize("task", TARGETS)
def test_it_finds_most_of_the_gap_between_training_and_held_out_loss(task, rows_each, offset_penalty):
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(45), rows_each)
    inputs = rng.normal(size=(45, 6))[people] + rng.normal(0, 0.2, (len(people), 6))
    signal = (rng.normal(size=45))[people] + inputs[:, 0]
    targets = {
        "regression": signal,
        "binary": (signal > 0).astype(int),
        "three classes": np.digitize(signal, [-0.6, 0.6]),
        "count": np.floor(np.exp(signal / 2)),
    }[task]

    def site_of(kept):
        subjects = Subjects(kept.sum(), people[kept] if rows_each > 1 else None)
        return SiteLikelihood(Rows(inputs[kept], targets[kept], subjects), TARGETS[task], offset_penalty)

    whole, truth = site_of(people >= 0), 0.0
    for person in range(45):
        rest = site_of(people != person)
        coefficients = fitted(rest, 3.0)[1].coefficients
        eta = linear_predictor(inputs[people == person], coefficients) + rest.predictor(coefficients)[1]
        truth += site_of(people == person).family.loss(eta)

    objective, point = fitted(whole, 3.0)
    [approximate] = held_out_losses(whole, objective.candidates(point, np.array([3.0])))
    is_exact = task == "regression" and rows_each == 1
    assert abs(approximate - truth) <= (1e-9 if is_exact else 0.15) * (truth - point.curvature.loss)
