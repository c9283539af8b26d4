import json
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy import stats

import hanse
from hanse.report.compared.intervals import over_seeds
from hanse.report.compared.record import Compared, Run, Setting
from hanse.report.compared.verdicts import verdicts
from hanse.simulation.compare_grid import grid, parse_vary
from tests.browser import chromium, visit
from tests.support import FEATURES, cohort, study

L2 = {"model.l2": [0.001, 10.0]}


@pytest.fixture
def study_file(tmp_path):
    cohort()[[*FEATURES, "sick"]].to_csv(tmp_path / "all.csv", index=False)
    (tmp_path / "study.toml").write_text('[data]\ntarget = "sick"\n[simulation]\nfile = "all.csv"\nsites = 3\n')
    return tmp_path / "study.toml"


def reused(*arguments):
    steps = []
    hanse.compare(*arguments, progress=steps.append)
    return sum(step.endswith("Finished earlier") for step in steps)


def test_values_may_be_lists_and_hold_commas():
    assert parse_vary(["model.hidden=[8],[8, 4]", 'name="a,b", it\'s,2']) == {
        "model.hidden": [[8], [8, 4]],
        "name": ["a,b", "it's", 2],
    }
    for wrong in (["a"], ["a=1,,2"], ["a=1", "a=2"]):
        with pytest.raises(hanse.InputError):
            parse_vary(wrong)


@pytest.mark.parametrize("seeds", [2, 3, 10, 100])
def test_the_interval_is_students(seeds):
    values = np.random.default_rng(0).random(seeds)
    metric = over_seeds(values.tolist())
    assert (metric.low, metric.high) == pytest.approx(
        stats.t.interval(0.95, seeds - 1, values.mean(), stats.sem(values))
    )


def test_sentences_pair_the_seeds():
    scores = {
        "a": [0.6, 0.7, 0.8],
        "steady": [0.59, 0.689, 0.791],
        "noisy": [0.7, 0.5, 0.7],
        "lucky": [0.99, None, None],
    }
    settings = [
        Setting(label, {}, [Run(seed=0, fingerprint="", seconds=0, metrics={"auc": v} if v else {}) for v in values])
        for label, values in scores.items()
    ]
    best, steady, noisy, lucky = verdicts(Compared("study", [], [0, 1, 2], settings))
    assert "“a”" in best
    assert "clearly ahead of “steady”" in steady
    assert "do not establish" in noisy
    assert lucky.startswith("Not ranked")


@pytest.mark.parametrize(
    ("vary", "seeds", "words"),
    [
        ({"training.rounds": [1, 0]}, 1, "With rounds=0"),
        ({"training.round": [1]}, 1, "Did you mean"),
        ({"simulation.file": ["all.csv", "none.csv"]}, 1, "no such file"),
        ({"training.rounds": range(1, 400)}, 3, "limit is 1,000"),
        ({"training.rounds": [1, 1]}, 1, "twice"),
        ({"training.algorithm": "fedavg"}, 1, "a list"),
        ({"seed": [1, 2]}, 1, "cannot be varied"),
        (L2, 0, "seeds must be"),
    ],
)
def test_the_whole_grid_is_checked_first(study_file, vary, seeds, words):
    with pytest.raises(hanse.InputError, match=words):
        hanse.compare(study_file, vary, seeds, progress=pytest.fail)


def test_baselines_are_off_unless_the_study_sets_them(study_file):
    for changes in ({}, {"simulation.baselines": True}):
        (cell,) = grid(hanse.Study.load(study_file, changes), {}, 1)
        assert cell.studies[0].settings.simulation.baselines == bool(changes)


def test_runs_are_reused_only_for_unchanged_files(study_file, tmp_path):
    out = tmp_path / "out"
    assert [reused(study_file, L2, 1, out) for _ in range(2)] == [0, 2]
    cohort(seed=1)[[*FEATURES, "sick"]].to_csv(tmp_path / "all.csv", index=False)
    assert reused(study_file, L2, 1, out) == 0
    assert [reused(study(cohort()), {"model.l2": [1.0]}, 1, out) for _ in range(2)] == [0, 0]


def test_a_killed_comparison_resumes(study_file, tmp_path):
    out = tmp_path / "out"
    arguments = ["compare", study_file, "--vary", "model.l2=0.001,10.0", "--seeds", "4", "--out", out]
    with subprocess.Popen([sys.executable, "-m", "hanse", *arguments]) as process:
        while process.poll() is None and not list(out.glob("runs/*.json")):
            time.sleep(0.005)
        process.kill()
    finished = len(list(out.glob("runs/*.json")))
    assert not (out / "report.html").exists()
    assert reused(study_file, L2, 4, out) == finished > 0
    resumed, unbroken = json.loads((out / "result.json").read_text()), hanse.compare(study_file, L2, 4)
    assert resumed["format"] == 1
    for key in ("metrics", "intervals"):
        assert [one[key] for one in resumed["settings"]] == [one[key] for one in unbroken.settings]


def test_the_page_shows_a_failed_run_and_keeps_text_as_text(study_file, tmp_path):
    name = "<script>alert(1)</script>"
    vary = {"data.target": ["sick", name], **L2}
    result = hanse.compare(hanse.Study.load(study_file, {"name": name}), vary, 2, tmp_path / "out")
    assert [setting["failed_runs"] for setting in result.settings] == [0, 0, 2, 2]
    with chromium() as browser:
        for width in (1280, 390):
            with visit(browser, (tmp_path / "out" / "report.html").as_uri(), width) as seen:
                seen.unfold()
                assert (seen.requests, seen.errors, seen.overflows()) == ([], [], False)
                assert seen.page.inner_text("h1") == name
                assert name in seen.page.inner_text("#failures")
                assert seen.page.locator("script").count() == 0
                assert seen.page.locator(".legend li").count() == 2


def test_it_is_an_error_if_every_run_fails(study_file):
    with pytest.raises(hanse.HanseError, match="Every run failed"):
        hanse.compare(study_file, {"data.target": ["absent"]}, 1)
