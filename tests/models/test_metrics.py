import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from sklearn import metrics as reference
from statsmodels.stats.proportion import proportion_confint

from hanse.models import auc, metrics
from hanse.models.tasks.survival import concordance, concordance_totals
from tests.support import cohort, run

TABLE = cohort(2000)
TEST = TABLE[TABLE.fold == "test"]


def predictions(result, table=TEST):
    return pd.DataFrame(result.model.predict(table))


def test_binary_metrics_equal_scikit_learn():
    result = run(TABLE)
    predicted = predictions(result)
    guesses = predicted.prediction.astype(int)
    assert result.metrics == {
        "auc": pytest.approx(reference.roc_auc_score(TEST.sick, predicted.probability_1), abs=2e-3),
        "accuracy": pytest.approx(reference.accuracy_score(TEST.sick, guesses)),
        "balanced_accuracy": pytest.approx(reference.balanced_accuracy_score(TEST.sick, guesses)),
        "sensitivity": pytest.approx(reference.recall_score(TEST.sick, guesses)),
        "specificity": pytest.approx(reference.recall_score(TEST.sick, guesses, pos_label=0)),
        "loss": pytest.approx(reference.log_loss(TEST.sick, predicted.probability_1)),
    }
    own = (TEST.site == "s1").to_numpy()
    expected = reference.roc_auc_score(TEST.sick[own], predicted.probability_1[own])
    assert result.sites["s1"]["metrics"]["auc"] == pytest.approx(expected, abs=1e-3)


def test_multi_class_metrics_equal_scikit_learn():
    result = run(TABLE, "grade")
    predicted = predictions(result)
    expected = reference.roc_auc_score(TEST.grade, predicted.iloc[:, 1:], multi_class="ovr")
    assert result.metrics["auc"] == pytest.approx(expected, abs=2e-3)
    assert result.metrics["accuracy"] == pytest.approx(reference.accuracy_score(TEST.grade, predicted.prediction))


@pytest.mark.parametrize(
    "target, task, loss",
    [("pressure", "regression", reference.mean_squared_error), ("visits", "count", reference.mean_poisson_deviance)],
)
def test_regression_metrics_equal_scikit_learn(target, task, loss):
    result = run(TABLE, target, {"task": task})
    pair = TEST[target], predictions(result).prediction
    assert result.metrics == pytest.approx(
        {
            "mae": reference.mean_absolute_error(*pair),
            "rmse": reference.root_mean_squared_error(*pair),
            "r2": reference.r2_score(*pair),
            "loss": loss(*pair),
        }
    )
    assert all(low < result.metrics[name] < high for name, (low, high) in result.intervals.items())


def test_the_two_c_indices_equal_lifelines():
    result = run(TABLE, "days", {"event": "died"})
    test = TEST.assign(risk=predictions(result).prediction.to_numpy())
    assert result.metrics["c_index"] == pytest.approx(concordance_index(test.days, -test.risk, test.died))
    totals = sum(concordance_totals(own.risk.values, own[["days", "died"]].values) for _, own in test.groupby("site"))
    assert result.metrics["c_index_within_sites"] == pytest.approx(totals[0] / totals[1])
    assert result.metrics["c_index_within_sites"] != result.metrics["c_index"]


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 3)), max_size=25))
def test_concordance_totals_equal_a_count_of_all_pairs(rows):
    concordant, comparable = np.zeros((2, len(rows)))
    for first, (time, event, risk) in enumerate(rows):
        for second, (later, later_event, later_risk) in enumerate(rows):
            if event and (time < later or (time == later and not later_event)):
                comparable[[first, second]] += 1
                concordant[[first, second]] += (risk > later_risk) + (risk == later_risk) / 2
    table = np.array(rows, float).reshape(-1, 3)
    assert concordance_totals(table[:, 2], table[:, :2]).tolist() == [
        concordant.sum(),
        comparable.sum(),
        concordant @ concordant,
        concordant @ comparable,
        comparable @ comparable,
    ]


def test_wilsons_interval():
    found = metrics.proportion(17, 20, "")
    assert (found.low, found.high) == pytest.approx(proportion_confint(17, 20, method="wilson"))


def test_hanley_and_mcneils_ratings():
    # Radiology 143, 1982, table 1: an area of 0.893 with a standard error of 0.032.
    value, variance = auc.auc_and_variance(np.array([33, 6, 6, 11, 2]), np.array([3, 2, 2, 11, 33]))
    assert (round(value, 3), variance**0.5) == (0.893, pytest.approx(0.032, abs=0.002))


def test_intervals_cover_the_truth_about_95_times_in_100():
    rng = np.random.default_rng(0)

    def draw(rows):
        risks = rng.normal(size=rows)
        times, sick = rng.exponential(np.exp(-risks)), rng.random(rows) < 1 / (1 + np.exp(-risks))
        bins = np.digitize(risks, np.linspace(-3, 3, 200))
        errors = np.abs(risks)
        return (
            concordance(concordance_totals(risks, np.column_stack([times, rng.random(rows) < 0.7]))),
            auc.mean_auc([np.array([np.bincount(bins[side], minlength=201) for side in (~sick, sick)])]),
            metrics.mean(errors.sum(), errors @ errors, rows),
        )

    truths = [metric.value for metric in draw(100_000)]
    covered = [[m.low < truth < m.high for m, truth in zip(draw(120), truths, strict=True)] for _ in range(600)]
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.025)


def test_an_undefined_metric_says_why():
    result = run(TABLE[(TABLE.site != "s0") | (TABLE.sick == 1)])
    assert result.metrics["auc"] > 0.7
    assert result.sites["s0"]["metrics"]["auc"] is None
    assert result.sites["s0"]["remarks"]["auc"] == "The rows hold only one class."
    untested = run(TABLE, data={"split": None, "test_fraction": 0})
    assert set(untested.metrics.values()) == {None}
    assert untested.remarks["accuracy"] == "There are no test rows."
