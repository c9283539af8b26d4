import numpy as np
import pandas as pd
import pytest

import hanse
from hanse.plan.plan import Plan
from tests.support import cohort, run, study

TABLE = cohort(200)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"training.algorithm": "newton", "model.name": "mlp"}, "cannot be used with the model 'mlp'.*fedavg"),
        ({"training.algorithm": "newton", "federation.sites_per_round": 3}, "same sites"),
        ({"training.algorithm": "fedavg", "model.site_intercepts": True}, "needs an exact fit"),
        ({"data.event": "died", "model.site_intercepts": True}, "baseline hazard"),
        ({"data.task": "survival"}, "needs 'data.event'"),
        ({"data.task": "regression", "data.positive": 1}, "are for classification"),
        ({"data.classes": [1, 1.0]}, "each once"),
        ({"data.subject": "Sick"}, "must be different columns"),
        ({"training.local_epochs": 1, "training.local_steps": 1}, "not both"),
        ({"federation.sites_per_round": 2}, "at least 3"),
        ({"training.patience": 2, "data.validation_fraction": 0}, "needs validation rows"),
    ],
)
def test_unsound_combinations_are_refused(changes, message):
    with pytest.raises(hanse.InputError, match=message):
        hanse.simulate(study(TABLE).changed(changes))


def test_auto_is_exact_only_where_an_exact_fit_does_what_was_asked(monkeypatch):
    assert Plan(study(TABLE)).prefers_exact_fit
    assert run(TABLE, federation={"weighting": "uniform"}).algorithm == "fedavg"
    monkeypatch.setattr("hanse.plan.plan.ORDINARY_WIDTH", 4)
    assert run(TABLE).algorithm == "scaffold"


def test_a_setting_with_no_effect_is_pointed_out():
    assert "'training.learning_rate'" in run(TABLE, training={"learning_rate": 0.1}).notes[0]
    assert "'training.mu'" in run(TABLE, training={"algorithm": "fedavg", "mu": 1, "rounds": 1}).notes[0]
    assert not run(TABLE, training={"algorithm": "fedprox", "mu": 1, "rounds": 1}).notes


def test_more_inputs_than_rows():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=160)
    table = pd.DataFrame(factor[:, None] + rng.normal(0, 3, (160, 300))).add_prefix("gene")
    table = table.assign(y=factor, site=np.arange(160) % 3, fold=np.where(np.arange(160) < 100, "train", "test"))
    assert run(table, "y", {"features": None}).metrics["r2"] > 0.85
