"""Studies on public data with real sites, and pooled scikit-learn fits on the same split to hold them against.

benchmarks/README.md says where the data come from.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import mean_absolute_error, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hanse
from hanse.plan.plan import Plan
from hanse.simulation.sources import site_samples

DATA = Path(os.environ.get("HANSE_DATA") or Path(__file__).parents[2] / "shared" / "data")
HEART_SITES = ["cleveland", "hungarian", "switzerland", "va"]
HEART_COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num".split()  # noqa: SIM905
HEART_CODES = ["cp", "restecg", "slope", "thal"]
BRAIN_AGE = {
    "fcon1000": ("fcon1000/fcon1000.csv", "age", "site"),
    "abide1": ("abide1/abide1_joined.csv", "AGE_AT_SCAN", "SITE_ID"),
    "ixi-thickness": ("ixi-thickness/ixi_joined.csv", "age", "site"),
}


def flamby_heart():
    data = {"target": "disease", "split": "fold", "categorical": ["cp", "restecg"]}
    return hanse.Study(DATA, data=data, simulation={"file": "heart-disease/flamby.csv", "site_column": "site"})


def flamby_tcga():
    data = {"target": "T", "event": "E", "split": "fold"}
    return hanse.Study(DATA, data=data, simulation={"file": "tcga-brca/flamby.csv", "site_column": "site"})


def raw_heart(seed=0):
    data = {"target": "num", "positive": {"above": 0}, "missing": {"chol": [0]}, "categorical": HEART_CODES}
    sites = {site: f"heart-disease/processed.{site}.data" for site in HEART_SITES}
    return hanse.Study(DATA, seed=seed, data={**data, "columns": HEART_COLUMNS}, sites=sites)


def brain_age(name, seed=0):
    file, target, site = BRAIN_AGE[name]
    return hanse.Study(DATA, seed=seed, data={"target": target}, simulation={"file": file, "site_column": site})


def pooled_heart_auc(study):
    tables = []
    for site, lines in lines_held_out(study).items():
        table = pd.read_csv(study.sources[site].file, names=HEART_COLUMNS, na_values="?")
        tables.append(table.assign(is_test=np.isin(table.index + 1, lines)))
    table = pd.concat(tables, ignore_index=True).replace({"chol": {0: np.nan}})
    is_test, sick = table.pop("is_test"), table.pop("num") > 0
    inputs = pd.get_dummies(table, columns=HEART_CODES, dummy_na=True)
    fit = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), LogisticRegression())
    fit.fit(inputs[~is_test], sick[~is_test])
    return roc_auc_score(sick[is_test], fit.decision_function(inputs[is_test]))


def pooled_age_error(study):
    table = pd.read_csv(study.to_divide.file)
    is_test = np.isin(table.index + 2, np.concatenate(list(lines_held_out(study).values())))
    ages = table.pop(study.settings.data.target)
    inputs = pd.get_dummies(table.iloc[:, 1:].drop(columns=study.settings.simulation.site_column), drop_first=True)
    fit = make_pipeline(SimpleImputer(), StandardScaler(), RidgeCV(np.logspace(-2, 5, 50)))
    return mean_absolute_error(ages[is_test], fit.fit(inputs[~is_test], ages[~is_test]).predict(inputs[is_test]))


def lines_held_out(study):
    plan, samples = Plan(study), site_samples(study, lambda step: None)
    return {name: plan.holdings(name, rows).cohort.test.table.row_numbers for name, rows, _ in samples}
