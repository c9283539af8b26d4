import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

import hanse
from tests.support import FEATURES, cohort, run

TABLE = cohort(600)
TRAIN = TABLE[TABLE.fold == "train"]
UNITS = pd.Series({"age": 10, "income": 1e6, "dose": 1e-8, "smoker": 1, "stage=II": 1, "stage=III": 1})
WITH_STAGE = {"features": [*FEATURES, "stage"]}
UNPENALISED = {"l2": 0}


def design(table):
    """In units that the reference fits can converge in."""
    return pd.get_dummies(table[[*FEATURES, "stage"]], prefix_sep="=", drop_first=True).astype(float) / UNITS


def assert_same(result, estimates, errors, suffix=""):
    for name, unit in {"intercept": 1, **UNITS}.items():
        if name in estimates:
            found = result.coefficients[name + suffix]
            assert found["estimate"] * unit == pytest.approx(estimates[name], rel=1e-6), name
            assert found["std_error"] * unit == pytest.approx(errors[name], rel=1e-6), name


def standardised(table):
    return (table[FEATURES] - TRAIN[FEATURES].mean()) / TRAIN[FEATURES].std(ddof=0)


REFERENCES = {
    "pressure": ("regression", lambda y, x: sm.OLS(y, x).fit()),
    "sick": ("classification", lambda y, x: sm.Logit(y, x).fit(disp=0)),
    "visits": ("count", lambda y, x: sm.Poisson(y, x).fit(disp=0)),
}


@pytest.mark.parametrize("target", REFERENCES)
def test_equals_statsmodels(target):
    task, fit = REFERENCES[target]
    reference = fit(TRAIN[target], design(TRAIN).assign(intercept=1.0))
    result = run(TABLE, target, {**WITH_STAGE, "task": task}, model=UNPENALISED)
    assert result.algorithm == "newton" and set(result.coefficients) == set(reference.params.index)
    assert_same(result, reference.params, reference.bse)


@pytest.mark.parametrize("target", REFERENCES)
def test_site_intercepts_equal_an_indicator_for_each_site(target):
    task, fit = REFERENCES[target]
    reference = fit(TRAIN[target], design(TRAIN).join(pd.get_dummies(TRAIN.site).astype(float)))
    result = run(TABLE, target, {**WITH_STAGE, "task": task}, model={"l2": 0, "site_intercepts": True})
    assert_same(result, reference.params, reference.bse)
    for site, found in result.sites.items():
        assert found["intercepts"] == pytest.approx([reference.params[site]], rel=1e-6)
    intercepts = [found["intercepts"][0] for found in result.sites.values()]
    assert min(intercepts) < result.coefficients["intercept"]["estimate"] < max(intercepts)


@pytest.mark.parametrize("site_intercepts", [False, True])
def test_multinomial_equals_statsmodels(site_intercepts):
    intercepts = (
        pd.get_dummies(TRAIN.site).astype(float) if site_intercepts else pd.Series(1.0, TRAIN.index, name="intercept")
    )
    reference = sm.MNLogit(TRAIN.grade, design(TRAIN).join(intercepts)).fit(disp=0)
    result = run(TABLE, "grade", WITH_STAGE, model={"l2": 0, "site_intercepts": site_intercepts})
    for column, label in enumerate(["low", "medium"]):
        assert_same(result, reference.params[column], reference.bse[column], f" | {label}")


def test_cox_equals_statsmodels_with_strata_and_efron_ties():
    assert TRAIN.days.duplicated().mean() > 0.5
    inputs = design(TRAIN)
    reference = sm.PHReg(TRAIN.days, inputs, TRAIN.died, strata=TRAIN.site, ties="efron").fit()
    result = run(TABLE, "days", {**WITH_STAGE, "event": "died"}, model=UNPENALISED)
    assert "intercept" not in result.coefficients
    assert_same(result, *(dict(zip(inputs, values, strict=True)) for values in (reference.params, reference.bse)))


@pytest.mark.parametrize("target", ["sick", "grade"])
def test_a_fixed_penalty_equals_scikit_learn(target):
    reference = LogisticRegression(C=1 / (0.05 * len(TRAIN)), tol=1e-12).fit(standardised(TRAIN), TRAIN[target])
    predicted = pd.DataFrame(run(TABLE, target, model={"l2": 0.05}).model.predict(TABLE))
    np.testing.assert_allclose(predicted.iloc[:, 1:], reference.predict_proba(standardised(TABLE)), atol=1e-6)


def test_ridge_equals_scikit_learn():
    reference = Ridge(0.3 * len(TRAIN)).fit(standardised(TRAIN), TRAIN.pressure)
    predicted = run(TABLE, "pressure", model={"l2": 0.3}).model.predict(TABLE)["prediction"]
    np.testing.assert_allclose(predicted, reference.predict(standardised(TABLE)), rtol=1e-10)


@pytest.mark.parametrize("noise", [0.3, 3, 10])
def test_the_automatic_penalty_is_leave_one_outs_choice(noise):
    rng = np.random.default_rng(1)
    inputs = rng.normal(size=(150, 60))
    values = inputs @ rng.normal(size=60) + rng.normal(0, noise, 150)
    table = pd.DataFrame(inputs).add_prefix("x").assign(y=values, site=np.arange(150) % 3, fold="train")
    reference = RidgeCV(np.logspace(-3, 4, 141)).fit((inputs - inputs.mean(0)) / inputs.std(0), values)
    assert abs(np.log10(150 * run(table, "y", {"features": None}).l2 / reference.alpha_)) <= 0.2


def test_repeated_rows_of_a_person_do_not_talk_the_penalty_down():
    rng = np.random.default_rng(2)
    people = pd.DataFrame(rng.normal(size=(90, 40))).add_prefix("x")
    people = people.assign(y=people.x0 + rng.normal(0, 2, 90), who=range(90), site=np.arange(90) % 3, fold="train")
    once = run(people, "y", {"features": ["x*"]}).l2
    repeated = pd.concat([people] * 6)
    assert run(repeated, "y", {"features": ["x*"], "subject": "who"}).l2 == pytest.approx(once, rel=0.5)
    assert run(repeated, "y", {"features": ["x*"]}).l2 < once / 5


def test_collinear_inputs_are_named_and_the_rest_are_unchanged():
    table = TABLE.assign(months=TABLE.age * 12, nonsmoker=1 - TABLE.smoker)
    result = run(table, data={"features": [*FEATURES, "months", "nonsmoker"]}, model=UNPENALISED)
    assert result.coefficients["months"] == result.coefficients["nonsmoker"] == {"estimate": None, "std_error": None}
    assert "'months', 'nonsmoker'" in result.notes[-1]
    for name, expected in run(TABLE, model=UNPENALISED).coefficients.items():
        assert result.coefficients[name] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "target, data, marker",
    [
        ("sick", {}, TABLE.sick + TABLE.age / 1000),
        ("sick", {}, TABLE.sick * (TABLE.age > 70)),
        ("grade", {}, (TABLE.grade == "low") * (TABLE.age > 65)),
        ("visits", {"task": "count"}, (TABLE.visits == 0) * (TABLE.age > 55)),
        ("days", {"event": "died"}, (1 - TABLE.died) * (TABLE.age > 65)),
    ],
)
def test_separation_is_named_without_a_penalty_and_fitted_with_one(target, data, marker):
    table, data = TABLE.assign(marker=marker.astype(float)), {**data, "features": [*FEATURES, "marker"]}
    with pytest.raises(hanse.InputError, match=r"perfect separation: 'marker'"):
        run(table, target, data, model=UNPENALISED)
    assert all(np.isfinite(list(found.values())).all() for found in run(table, target, data).coefficients.values())


@pytest.mark.parametrize("model", [{}, {"site_intercepts": True}, {"site_intercepts": True, "l2": 0}])
@pytest.mark.parametrize("target, lacking", [("sick", 0), ("grade", "high"), ("grade", "low")])
def test_a_site_may_lack_a_class(target, lacking, model):
    table = TABLE[(TABLE.site != "s0") | (TABLE[target] != lacking)]
    result = run(table, target, model=model, simulation={"baselines": True})
    assert result.metrics["auc"] > 0.65
    assert result.baselines["local"]["s0"]["accuracy"] < result.metrics["accuracy"]


def test_a_count_with_an_extreme_row_converges():
    table = TABLE.assign(visits=np.where(TABLE.age == TRAIN.age.max(), 100_000, TABLE.visits))
    train = table[table.fold == "train"]
    reference = sm.GLM(train.visits, design(train).assign(intercept=1.0), sm.families.Poisson()).fit(tol=1e-12)
    result = run(table, "visits", {**WITH_STAGE, "task": "count"}, model=UNPENALISED)
    assert_same(result, reference.params, reference.bse)


def test_an_exact_fit_imports_no_torch(tmp_path):
    TABLE.to_csv(tmp_path / "all.csv", index=False)
    script = (
        "import sys, hanse\n"
        "study = hanse.Study(data={'target': 'sick'}, simulation={'file': 'all.csv', 'site_column': 'site'})\n"
        "hanse.simulate(study, 'run')\n"
        "print(len(hanse.load_model('run').predict('all.csv')['prediction']), 'torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert printed.stdout == "600 False\n", printed.stderr
