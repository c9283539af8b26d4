import pandas as pd
import pytest
import statsmodels.formula.api as smf

import hanse
from benchmarks import real_studies as real
from tests.support import DATA, needs_data

pytestmark = needs_data


def test_flamby_heart():
    metrics = hanse.simulate(real.flamby_heart()).metrics
    assert metrics["accuracy"] >= 0.785 and metrics["auc"] >= 0.875


def test_flamby_heart_equals_statsmodels():
    table = pd.read_csv(DATA / "heart-disease" / "flamby.csv").query("fold == 'train'")
    formula = "disease ~ age + sex + C(cp) + trestbps + chol + fbs + C(restecg) + thalach + exang + oldpeak"
    reference = smf.logit(formula, table).fit(disp=0)
    found = hanse.simulate(real.flamby_heart().changed({"model.l2": 0})).coefficients
    for term, estimate in reference.params.items():
        name = term.lower().replace("c(", "").replace(")[t.", "=").rstrip("]")
        assert found[name] == pytest.approx({"estimate": estimate, "std_error": reference.bse[term]}, rel=1e-5)


def test_flamby_tcga():
    result = hanse.simulate(real.flamby_tcga())
    assert result.metrics["c_index"] >= 0.835 and "pid" in result.left_out_columns


def test_the_raw_heart_files_match_pooling():
    study = real.raw_heart()
    result = hanse.simulate(study)
    assert sum(site["train_rows"] + site["test_rows"] for site in result.sites.values()) == 920
    assert result.metrics["auc"] == pytest.approx(real.pooled_heart_auc(study), abs=0.01)


@pytest.mark.parametrize("name", real.BRAIN_AGE)
def test_brain_age_matches_pooled_ridge(name):
    study = real.brain_age(name)
    assert hanse.simulate(study).metrics["mae"] == pytest.approx(real.pooled_age_error(study), rel=0.03)
