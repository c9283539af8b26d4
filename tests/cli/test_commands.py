import json
import re
import subprocess
import sys
import tomllib

import pandas as pd
import pytest

import hanse
from hanse.simulation.demo import write_demo_study
from tests.support import FEATURES, by_site, cohort, command

TABLE = cohort(1600)[[*FEATURES, "stage", "sick", "site", "fold"]].assign(patient_id=lambda t: t.index + 1000)
OWN_MODEL = """
from torch import nn

def build(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, outputs))

def loss(outputs, classes):
    return nn.functional.cross_entropy(outputs, classes, label_smoothing=0.1)
"""


@pytest.fixture
def folder(tmp_path):
    for name, own in by_site(TABLE).items():
        own.to_csv(tmp_path / f"clinic_{name}.csv", index=False)
    sites = "".join(f'{name} = "clinic_{name}.csv"\n' for name in by_site(TABLE))
    (tmp_path / "plain.toml").write_text(f'[data]\ntarget = "sick"\nsplit = "fold"\n[sites]\n{sites}')
    return tmp_path


def succeed(*arguments, **options):
    done = command(*arguments, **options)
    assert (done.returncode, done.stderr.count("Warning")) == (0, 0), done.stderr
    return done.stdout


def test_from_files_to_predictions(folder):
    succeed("init", *sorted(folder.glob("*.csv")), "--target", "Sick", folder=folder)
    written = tomllib.loads((folder / "study.toml").read_text())
    assert written["sites"] == {name: f"clinic_{name}.csv" for name in by_site(TABLE)}
    assert (written["data"]["ignore"], written["data"]["split"]) == (["patient_id"], "fold")

    checked = succeed("check", "study.toml", folder=folder)
    assert "Who sees what" in checked
    assert checked.split()[-1] == hanse.Study.load(folder / "study.toml").fingerprint

    assert "auc: 0." in succeed("simulate", "study.toml", "--out", "run", "--set", "model.l2=0", folder=folder)
    result = json.loads((folder / "run" / "result.json").read_text())
    assert result["l2"] == 0 and (folder / "run" / "report.html").stat().st_size > 10_000

    test = TABLE[TABLE.fold == "test"]
    test.drop(columns="sick").to_excel(folder / "new.xlsx", index=False)
    succeed("predict", "run/model", "new.xlsx", "--out", "out.csv", "--keep", "patient_id", folder=folder)
    predicted = pd.read_csv(folder / "out.csv")
    assert list(predicted) == ["prediction", "probability_0", "probability_1", "patient_id"]
    assert predicted.patient_id.tolist() == test.patient_id.tolist()
    assert (predicted.prediction == test.sick.to_numpy()).mean() == result["metrics"]["accuracy"]


def test_files_with_no_header(tmp_path):
    names = [*FEATURES, "sick"]
    for name, own in by_site(TABLE).items():
        own[names].to_csv(tmp_path / f"{name}.data", header=False, index=False)
    TABLE[FEATURES].to_csv(tmp_path / "new.txt", header=False, index=False)
    files = sorted(tmp_path.glob("*.data"))
    assert "--columns" in command("init", *files, "--target", "sick", folder=tmp_path).stderr
    succeed("init", *files, "--target", "sick", "--columns", ",".join(names), "--positive", "0", folder=tmp_path)
    succeed("simulate", "study.toml", "--out", "run", folder=tmp_path)
    assert "1,600 predictions" in succeed("predict", "run/model", "new.txt", "--out", "out.csv", folder=tmp_path)
    assert pd.read_csv(tmp_path / "out.csv").probability_1.corr(TABLE.sick) < -0.3


def test_init_from_one_file_with_awkward_names_and_every_comment_works(tmp_path):
    table = TABLE.assign(**{'say "x"\\': TABLE.index % 4, "patient": TABLE.index // 2}).drop(
        columns=["fold", "patient_id"]
    )
    table.to_csv(tmp_path / "all.csv", index=False)
    succeed("init", "all.csv", "--target", "sick", folder=tmp_path)
    study = tmp_path / "study.toml"
    study.write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", study.read_text()))
    result = hanse.simulate(study)
    assert len(result.sites) == 4 and 'say "x"\\=1' in result.coefficients
    assert result.record.settings.data.subject == "patient"


def test_own_code_runs_only_where_it_is_trusted(folder):
    (folder / "net.py").write_text(OWN_MODEL)
    changes = ["--set", "model.name=net.py:build", "--set", "model.loss=net.py:loss"]
    succeed("simulate", "plain.toml", "--out", "run", *changes, folder=folder)
    found = json.loads((folder / "run" / "result.json").read_text())["metrics"]["auc"]
    assert found > hanse.simulate(folder / "plain.toml").metrics["auc"] - 0.03
    (folder / "net.py").unlink()
    predict = ["predict", "run/model", "clinic_s0.csv", "--out", "out.csv"]
    succeed(*predict, folder=folder)
    elsewhere = {"folder": folder, "HANSE_HOME": str(folder / "another user")}
    refused = command(*predict, **elsewhere)
    assert refused.returncode == 2 and "--trust-code" in refused.stderr
    succeed(*predict, "--trust-code", **elsewhere)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("check gone.toml", "gone.toml: Cannot read the study file"),
        ("check plain.toml --set sites.s1=gone.csv", "site s1, gone.csv: The file does not exist"),
        ("check plain.toml --set rounds", "table.key=value"),
        ("check plain.toml --set model.name=broken.py:build", "broken.py, line 2: ZeroDivisionError"),
        ("simulate plain.toml --out plain.toml/run", "not a writable folder"),
        ("init clinic_s0.csv --target sick --out plain.toml", "The file exists"),
        ("init clinic_s0.csv --target sik", "'sick'"),
        ("predict . clinic_s0.csv --out out.csv", "not a model's folder"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(folder, arguments, message):
    (folder / "broken.py").write_text("def build():\n    1 / 0")
    done = command(*arguments.split(), folder=folder)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_predictions_never_overwrite_data(folder):
    hanse.simulate(folder / "plain.toml").model.save(folder / "model")
    before = (folder / "clinic_s0.csv").read_bytes()
    assert command("predict", "model", "clinic_s0.csv", "--out", "clinic_s0.csv", folder=folder).returncode == 2
    assert (folder / "clinic_s0.csv").read_bytes() == before


def test_check_without_the_data(folder):
    (folder / "clinic_s0.csv").unlink()
    assert "Who sees what" in succeed("check", "plain.toml", "--no-data", folder=folder)


def test_names_cannot_drive_the_terminal_and_any_locale_prints_them(folder):
    printed = succeed(
        "check", "plain.toml", "--set", 'name="\\u001b[2J\\u5fc3"', folder=folder, PYTHONIOENCODING="ascii"
    )
    assert "\\x1b[2J\\u5fc3" in printed


def test_the_demo(tmp_path):
    printed = " ".join(succeed("demo", "--out", tmp_path).split())
    assert "report.html" in printed and "plain averaging: 0." in printed and "found 2 of 2" in printed
    assert "2 sites are suspected of having wrong data: “site-2” and “site-4”" in printed
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["metrics"]["auc"] > 0.98 and len(result["baselines"]["local"]) == 5


@pytest.mark.parametrize("seed", range(3))
def test_the_demos_story_does_not_depend_on_the_seed(tmp_path, seed):
    result = hanse.simulate(hanse.Study.load(write_demo_study(tmp_path), [f"seed={seed}"]))
    plain, clean = (result.baselines[name]["auc"] for name in ("by_size", "clean_sites"))
    assert sorted(result.suspects) == ["site-2", "site-4"]
    assert result.metrics["auc"] > max(plain + 0.03, clean - 0.015)


def test_the_demo_leaves_another_studys_folder_as_it_is(tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study" / "study.toml").write_text("name = 'mine'")
    assert "Choose another --out" in command("demo", "--out", tmp_path).stderr
    assert [path.name for path in (tmp_path / "study").iterdir()] == ["study.toml"]


def test_help_imports_no_numerical_library():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "hanse", "--help"], capture_output=True, text=True)
    assert "simulate" in done.stdout and not re.search(r"\b(numpy|torch|polars|matplotlib)\b", done.stderr)
