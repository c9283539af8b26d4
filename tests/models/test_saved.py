import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import hanse
from tests.support import FEATURES, cohort, run, study

TABLE = cohort(400).assign(age=lambda table: table.age.where(table.index % 9 > 0))
DATA = {"features": [*FEATURES, "stage"]}


def coded_by_hand(card, table):
    """From model.json alone, as docs/models.md tells it."""
    columns = []
    for feature in card["schema"]["features"]:
        values = table[feature["column"]]
        if feature["kind"] == "number":
            columns.append((values.fillna(feature["fill"]) - feature["center"]) / feature["scale"])
        elif feature["kind"] == "category":
            columns += [values.fillna(feature["fill"]) == label for label in feature["labels"][1:]]
        else:
            columns.append(values.isna())
    return torch.tensor(np.column_stack(columns), dtype=torch.float32)


@pytest.mark.parametrize(
    "name, plain", [("linear", nn.Linear(7, 1)), ("mlp", nn.Sequential(nn.Linear(7, 64), nn.ReLU(), nn.Linear(64, 1)))]
)
def test_a_saved_model_loads_in_plain_torch(name, plain, tmp_path):
    hanse.simulate(study(TABLE, "pressure", DATA, model={"name": name})).model.save(tmp_path)
    card = json.loads((tmp_path / "model.json").read_text())
    plain.load_state_dict(load_file(tmp_path / "model.safetensors"))
    target, inputs = card["schema"]["target"], coded_by_hand(card, TABLE)
    loaded = hanse.load_model(tmp_path)
    by_hand = target["center"] + target["scale"] * plain(inputs)[:, 0].detach()
    np.testing.assert_allclose(loaded.predict(TABLE)["prediction"], by_hand, rtol=1e-5)
    torch.testing.assert_close(loaded.module(inputs), plain(inputs))


def test_a_model_of_format_1_still_predicts():
    model = hanse.load_model(Path(__file__).parent / "format_1")
    rows = {"age": [40.0, None], "stage": ["III", "I"]}
    # The intercept is 0.5. Age is scaled about 60 by 10 with weight 1, its flag has -1, and stage III has 2.
    assert model.predict(rows)["probability_1"] == pytest.approx(1 / (1 + np.exp([-0.5, 0.5])))


def test_a_raw_file_saved_another_way_gives_the_same_predictions(tmp_path):
    model = run(TABLE, data=DATA).model
    other = TABLE[["stage", *FEATURES[::-1]]].rename(columns=str.title).assign(Stage=TABLE.stage.str.lower())
    other.to_csv(tmp_path / "new.csv", sep=";", decimal=",", na_rep="NA", index=False)
    pd.testing.assert_frame_equal(pd.DataFrame(model.predict(tmp_path / "new.csv")), pd.DataFrame(model.predict(TABLE)))


def test_strange_rows_are_reported_or_refused():
    model = run(TABLE, data={**DATA, "keep": {"smoker": {"max": 1}}}).model
    notes = model.predict(TABLE[:3].assign(stage=["I", "IV", "II"], smoker=[0, 1, 2])).notes
    assert "'IV'" in notes[0] and "'smoker'" in notes[1]
    with pytest.raises(hanse.InputError, match="none of the model's labels"):
        model.predict(TABLE.assign(stage=1))
    with pytest.raises(hanse.InputError, match="no column 'dose'"):
        model.predict(TABLE.drop(columns="dose"))


def test_each_site_can_use_its_own_intercept():
    result = hanse.simulate(
        hanse.Study(
            data={"target": "pressure", "features": FEATURES, "split": "fold"},
            simulation={"file": TABLE, "site_column": "site"},
            model={"site_intercepts": True},
        )
    )
    test = TABLE[TABLE.fold == "test"]
    assert np.abs(result.model.predict(test)["prediction"] - test.pressure).mean() == pytest.approx(
        result.metrics["mae"]
    )
    own = test[test.site == "s1"].drop(columns="site")
    error = np.abs(result.model.predict(own, site="s1")["prediction"] - own.pressure).mean()
    assert error == pytest.approx(result.sites["s1"]["metrics"]["mae"])
    assert "shared intercept" in result.model.predict(own).notes[0]


def test_labels_in_the_csv_never_become_formulas(tmp_path):
    table = TABLE.assign(grade=TABLE.grade.map({"low": "=1+1", "medium": "-1", "high": "@x"}), code="007")
    run(table, "grade").model.predict(table).save(tmp_path / "out.csv", keep=["code"])
    saved = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert set(saved.prediction) == {"'=1+1", "-1", "'@x"} and set(saved.code) == {"007"}


@pytest.mark.parametrize(
    "file, content, message",
    [
        ("model.json", b'{"format": 2}', "newer Hanse"),
        ("model.json", b'{"format": 1', "damaged"),
        ("model.json", b'{"format": 1}', "damaged"),
        ("model.safetensors", b"", "damaged"),
    ],
)
def test_a_damaged_model_is_explained(file, content, message, tmp_path):
    run(TABLE).model.save(tmp_path)
    (tmp_path / file).write_bytes(content)
    with pytest.raises(hanse.InputError, match=message):
        hanse.load_model(tmp_path)
