import json
import subprocess
import sys
import time

import numpy as np
import pytest
from scipy import stats

import hanse
from hanse.cli.summaries import comparison_summary
from hanse.federation.costs import Cost
from hanse.report.compared.goal import reached_by_all
from hanse.report.compared.intervals import over_seeds
from hanse.report.compared.record import Compared, Goal, Run, Setting
from hanse.report.compared.result import Comparison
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
    for wrong in (["a"], ["a=1,,2"], ["a=1", "a=2"], ["federation={schedule=async}"]):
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
        ({"study": [3]}, 1, "tables of changes"),
        ({"training": [{"rounds": 1}], "training.rounds": [2]}, 1, "varied twice"),
    ],
)
def test_the_whole_grid_is_checked_first(study_file, vary, seeds, words):
    with pytest.raises(hanse.InputError, match=words):
        hanse.compare(study_file, vary, seeds, progress=pytest.fail)


def test_a_table_changes_only_its_own_keys_and_may_be_named(study_file):
    loaded = hanse.Study.load(study_file, {"training.rounds": 7})
    plain, changed = grid(loaded, parse_vary(['training={},{algorithm="fedprox",mu=0.5}']), 1)
    assert (plain.label, changed.label) == ("training unchanged", "algorithm=fedprox, mu=0.5")
    (named,) = grid(loaded, parse_vary(['study={name="Small",model.name="mlp",training.batch_size=4}']), 1)
    assert (named.label, named.changes) == ("Small", {"model.name": "mlp", "training.batch_size": 4})
    assert [cell.studies[0].settings.training.rounds for cell in (changed, named)] == [7, 7]


def timed_run(values, seconds=10.0, metric="accuracy"):
    """Each round takes `seconds` at 3 W, and 10 J of waiting."""
    costs = {
        n: Cost(
            iterations=100 * n,
            updates=2 * n,
            messages=4 * n,
            bytes_up=30 * n,
            bytes_down=20 * n,
            other_bytes=999,
            parallel_seconds=seconds * n,
            busy_seconds=seconds * n,
            idle_seconds=seconds * n,
            busy_joules=3 * seconds * n,
            idle_joules=10.0 * n,
        )
        for n in range(1, len(values) + 1)
    }
    rounds = {n: {metric: value} for n, value in enumerate(values, 1)}
    return Run(seed=0, fingerprint="", seconds=0, metrics={metric: values[-1]}, rounds=rounds, costs=costs)


def test_costs_are_counted_up_to_the_first_round_at_the_target(tmp_path):
    settings = [
        Setting("slow", {}, [timed_run([0.5, 0.75, 0.7, 0.8]), timed_run([0.5, 0.6, 0.7, 0.8])]),
        Setting("quick", {}, [timed_run([0.8, 0.9], 5.0), timed_run([0.7, 0.9], 5.0)]),
        Setting("lucky", {}, [timed_run([0.9]), timed_run([0.7])]),
    ]
    compared = Compared("study", [], [0, 1], settings, Goal("accuracy", 0.75, is_given=True))
    slow, quick, lucky = (setting["to_target"] for setting in Comparison(compared).settings)
    assert (slow["rounds"], slow["parallel_seconds"], slow["busy_joules"], slow["efficiency"]) == (3, 30, 90, 1)
    assert (quick["iterations"], quick["updates"], quick["bytes"], quick["idle_joules"]) == (150, 3, 75, 15)
    assert (quick["speed_up"], quick["efficiency"], quick["efficiency_with_idle"]) == (4, 4, 120 / 37.5)
    assert (lucky["seeds_reached"], lucky["rounds"], lucky["efficiency"]) == (1, None, None)
    Comparison(compared).save(tmp_path)
    for text in ("\n".join(comparison_summary(compared, tmp_path)), (tmp_path / "report.html").read_text("utf-8")):
        assert all(part in text for part in ["at least 75.0%", "7.50 s", "22.5 J", "not reach it with 1 of 2 seeds"])


def test_the_default_target_is_the_hardest_that_every_run_reached():
    assert reached_by_all([timed_run([0.5, 0.7189, 0.6]), timed_run([0.9])]) == Goal("accuracy", 0.718, False)
    errors = [timed_run([9.0, 5.111, 6.0], metric="mae"), timed_run([2.0], metric="mae")]
    assert reached_by_all(errors) == Goal("mae", 5.12, False)
    assert reached_by_all([]) is None


@pytest.mark.parametrize(
    ("target", "words", "runs"),
    [
        ("high", "Give a number", 0),
        ("nan", "Give a number", 0),
        ("auc=0.8", "scored each round", 0),
        ("accuracy=75", "at most 1", 0),
        ("mae=5", "scored each round", 1),  # Only the data show that the task is classification.
        (75, "at most 1", 1),
    ],
)
def test_a_wrong_target_is_refused_as_early_as_possible(study_file, target, words, runs):
    steps = []
    with pytest.raises(hanse.InputError, match=words):
        hanse.compare(study_file, L2, 2, target=target, progress=steps.append)
    assert len({step.partition(":")[0] for step in steps}) == runs


def test_settings_are_compared_on_the_virtual_clock(study_file):
    clock = {"simulation.batch_seconds": [0.1, 1.0], "simulation.watts": 10, "training.algorithm": "fedavg"}
    loaded = hanse.Study.load(study_file, {**clock, "training.rounds": 2, "training.local_steps": 4})
    result = hanse.compare(loaded, {"training.local_steps": [4, 2]}, 1, target=0.1)
    long, short = (setting["to_target"] for setting in result.settings)
    assert [long[key] for key in ("rounds", "iterations", "updates")] == [1, 12, 3]
    assert [long[key] for key in ("parallel_seconds", "busy_seconds", "busy_joules")] == pytest.approx([4, 4.8, 48])
    assert short["efficiency"] == pytest.approx(2)


def test_a_stored_run_without_costs_is_run_again(study_file, tmp_path):
    assert reused(study_file, L2, 1, tmp_path / "out") == 0
    stored = next((tmp_path / "out").glob("runs/*.json"))
    stored.write_text(
        json.dumps({key: value for key, value in json.loads(stored.read_text()).items() if key != "cost"})
    )
    assert reused(study_file, L2, 1, tmp_path / "out") == 1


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
                assert seen.page.locator("#learning .legend li").count() == 2


def test_it_is_an_error_if_every_run_fails(study_file):
    with pytest.raises(hanse.HanseError, match="Every run failed"):
        hanse.compare(study_file, {"data.target": ["absent"]}, 1)
