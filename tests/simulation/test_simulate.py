import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error

import hanse
from tests.support import FEATURES, cohort, plan_and_sites, run, study, weights_file

TABLE = cohort(400)
TRAIN, TEST = TABLE[TABLE.fold == "train"], TABLE[TABLE.fold == "test"]


def test_baselines_are_separate_fits_scored_on_all_test_rows():
    def error(train):
        fit = LinearRegression().fit(train[FEATURES] / TABLE[FEATURES].std(), train.pressure)
        return mean_absolute_error(TEST.pressure, fit.predict(TEST[FEATURES] / TABLE[FEATURES].std()))

    result = run(TABLE, "pressure", model={"l2": 0}, simulation={})
    assert result.baselines["pooled"]["mae"] == pytest.approx(error(TRAIN)) == result.metrics["mae"]
    for site, own in TRAIN.groupby("site"):
        assert result.baselines["local"][site]["mae"] == pytest.approx(error(own))


@pytest.mark.parametrize("tables", [{}, {"model": {"name": "mlp"}, "training": {"rounds": 3, "patience": 2}}])
@pytest.mark.parametrize(
    "target, data, metric", [("sick", {}, "auc"), ("grade", {}, "auc"), ("days", {"event": "died"}, "c_index")]
)
def test_tiny_sites_still_get_baselines(target, data, metric, tables):
    table = TABLE.assign(site=TABLE.site.mask(TABLE.index < 3, "tiny").mask(TABLE.index == 5, "single"))
    result = run(table, target, data, simulation={}, **tables)
    assert result.baselines["pooled"][metric] == pytest.approx(result.metrics[metric], abs=0.08)
    assert result.baselines["local"]["single"][metric] is not None


def test_the_result_file(tmp_path):
    result = hanse.simulate(study(TABLE, simulation={}), tmp_path)
    saved = json.loads((tmp_path / "result.json").read_text())
    assert saved == result.to_dict() and (saved["format"], saved["privacy"]) == (1, None)
    assert {name: (site["train_rows"], site["weight"]) for name, site in saved["sites"].items()} == {
        name: (rows, rows / len(TRAIN)) for name, rows in TRAIN.site.value_counts().items()
    }
    assert [done["round"] for done in saved["rounds"]] == list(range(1, len(saved["rounds"]) + 1))
    assert saved["rounds"][-1]["metrics"]["loss"] == saved["metrics"]["loss"]
    assert result["metrics"] is result.metrics


def test_another_run_in_the_same_folder_loses_nothing(tmp_path):
    first = hanse.simulate(study(TABLE), tmp_path)
    hanse.simulate(study(TABLE), tmp_path)
    assert not (tmp_path / "earlier").exists()
    second = hanse.simulate(study(TABLE, "pressure"), tmp_path)
    assert weights_file(hanse.load_model(tmp_path / "earlier" / "1")) == weights_file(first.model)
    assert weights_file(hanse.load_model(tmp_path)) == weights_file(second.model)


def one_file(data=None, **simulation):
    data = {"target": "sick", "features": FEATURES, **(data or {})}
    return hanse.Study(data=data, simulation={"file": TABLE.assign(who=TABLE.index // 4), **simulation})


def test_sites_from_a_column_equal_sites_from_files():
    divided = hanse.simulate(one_file({"split": "fold"}, site_column="site"))
    assert divided.coefficients == run(TABLE).coefficients


def test_random_sites_and_splits_keep_a_persons_rows_together():
    _, sites = plan_and_sites(one_file({"subject": "who", "validation_fraction": 0.2}, sites=3))
    assert list(sites) == ["site-1", "site-2", "site-3"]
    parts = [sample for site in sites.values() for sample in site.holdings.cohort]
    people = [set(sample.column("who").numbers()) for sample in parts]
    assert all(people) and sum(map(len, people)) == 100 and sum(map(len, parts)) == 400


def test_the_seed_decides_the_split():
    def test_rows(seed):
        _, sites = plan_and_sites(one_file(site_column="site").changed({"seed": seed}))
        return np.concatenate([site.holdings.cohort.test.table.row_numbers for site in sites.values()]).tolist()

    assert test_rows(1) == test_rows(1) != test_rows(2) and abs(len(test_rows(1)) - 80) <= 2


@pytest.mark.parametrize("test_file", [TEST, TEST.drop(columns="site")])
def test_a_test_file(test_file):
    apart = one_file(site_column="site").changed({"simulation.file": TRAIN, "simulation.test_file": test_file})
    assert hanse.simulate(apart).metrics == pytest.approx(run(TABLE).metrics)


def test_tensors_and_polars_frames_give_the_same_linear_fit():
    import polars as pl

    parts = dict(list(TRAIN.groupby("site")))
    frames = {name: pl.DataFrame(own[[*FEATURES, "sick"]].to_dict("list")) for name, own in parts.items()}
    tensors = {name: (torch.tensor(own[FEATURES].values), torch.tensor(own.sick.values)) for name, own in parts.items()}
    from_frames = hanse.simulate(hanse.Study(data={"target": "sick"}, sites=frames)).model.predict(TEST)
    from_tensors = hanse.simulate(hanse.Study(sites=tensors)).model.predict(torch.tensor(TEST[FEATURES].values))
    pd.testing.assert_frame_equal(pd.DataFrame(from_frames), pd.DataFrame(from_tensors))
