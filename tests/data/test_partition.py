import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import hanse
from hanse.simulation.sources import site_samples

POWER_LAW = [16961, 11307, 7538, 5025, 3350, 2234, 1489, 993, 662, 441]
SKEWS = [{}, {"classes_per_site": 3}, {"dirichlet": 0.3}]


def table(rows=5000, classes=10):
    return pd.DataFrame({"row": np.arange(rows), "label": np.arange(rows) % classes})


def divide(frame, data=None, seed=0, **rules):
    study = hanse.Study(seed=seed, data={"target": "label", **(data or {})}, simulation={"file": frame, **rules})
    return [frame.iloc[sample.column("row").numbers().astype(int)] for _, sample, _ in site_samples(study, print)]


def classes_of(parts):
    return [sorted(set(part.label)) for part in parts]


def test_power_law_sizes_win_over_the_class_limit():
    assert [len(part) for part in divide(table(50_000), sites=10, sizes="power-law")] == POWER_LAW
    parts = divide(table(50_000), sites=10, sizes="power-law", classes_per_site=3)
    assert [len(part) for part in parts] == POWER_LAW
    assert len(classes_of(parts)[0]) > 3 == len(classes_of(parts)[-1])


def test_the_class_limit_wins_over_skewed_sizes():
    parts = divide(table(), sites=10, sizes="skewed", classes_per_site=5)
    sizes = [len(part) for part in parts]
    assert {len(held) for held in classes_of(parts)} == {5}
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] > 4 * sizes[-1]


def test_uniform_sites_hold_consecutive_classes():
    parts = divide(table(1200, 12), sites=12, classes_per_site=2)
    assert classes_of(parts) == [sorted([site, (site + 1) % 12]) for site in range(12)]
    assert {len(part) for part in parts} == {100}
    assert classes_of(divide(table(), sites=4, classes_per_site=3)) == [[0, 1, 2], [2, 3, 4], [5, 6, 7], [7, 8, 9]]


@pytest.mark.parametrize(("alpha", "least", "most"), [(1e-300, 0.7, 1), (0.1, 0.45, 0.9), (1e30, 0.1, 0.16)])
def test_alpha_sets_how_far_one_class_dominates(alpha, least, most):
    parts = divide(table(), sites=20, dirichlet=alpha)
    assert least <= np.mean([part.label.value_counts(normalize=True).max() for part in parts]) <= most
    assert {len(part) for part in parts} == {250}


def test_each_site_holds_mostly_its_own_range():
    parts = divide(table().assign(label=lambda t: t.row + 0.5), sites=5, target_ranges=True)
    assert all(0.7 < np.mean(part.label // 1000 == site) < 0.95 for site, part in enumerate(parts))


@pytest.mark.parametrize("sizes", ["uniform", "skewed", "power-law"])
@pytest.mark.parametrize("skew", [*SKEWS, {"target_ranges": True}], ids=str)
def test_every_row_goes_to_one_site_with_its_person(sizes, skew):
    frame = table(1500).assign(person=lambda t: t.row // 3, label=lambda t: (t.row // 4 % 10).where(t.row % 17 > 0))
    data = {"subject": "person", "task": "regression" if "target_ranges" in skew else "classification"}
    parts, again, other = (divide(frame, data, seed, sites=6, sizes=sizes, **skew) for seed in (0, 0, 1))
    assert sorted(pd.concat(parts).row) == list(range(1500))
    assert sum(part.person.nunique() for part in parts) == 500
    assert all(map(len, parts))
    assert pd.concat(parts).row.tolist() == pd.concat(again).row.tolist() != pd.concat(other).row.tolist()


def test_rules_apply_to_training_rows_and_to_the_positive_class():
    frame = table(4000).assign(fold=lambda t: np.where(t.row < 3000, "train", "test"))
    parts = divide(frame, {"split": "fold", "positive": {"min": 5}}, sites=4, classes_per_site=1)
    assert [set(part[part.fold == "train"].label >= 5) for part in parts] == [{False}, {False}, {True}, {True}]
    assert [sum(part.fold == "test") for part in parts] == [250] * 4


def test_tensors_and_a_test_file():
    pair = np.zeros((600, 3), np.float32), np.arange(600) % 6
    rules = {"file": pair, "test_file": pair, "sites": 3, "classes_per_site": 2}
    for site, (_, train, test) in enumerate(site_samples(hanse.Study(simulation=rules, model={"name": "mlp"}), print)):
        assert set(train.column("target").numbers()) == {2 * site, 2 * site + 1}
        assert (len(train.tensors), len(test), len(set(test.column("target").numbers()))) == (200, 200, 6)


@pytest.mark.parametrize("skew", SKEWS[1:], ids=str)
def test_ten_thousand_sites(skew):
    study = hanse.Study(data={"target": "label"}, simulation={"file": table(60_000, 100), "sites": 10_000, **skew})
    assert [len(sample) for _, sample, _ in site_samples(study, print)] == [6] * 10_000


@pytest.mark.parametrize(
    ("data", "rules", "words"),
    [
        ({}, {"sites": 5, "dirichlet": 1, "classes_per_site": 2}, "Keep one"),
        ({}, {"site_column": "label", "sizes": "skewed"}, "can only shape"),
        ({"task": "regression"}, {"sites": 5, "dirichlet": 1}, "needs classes"),
        ({"target": "row"}, {"sites": 5, "classes_per_site": 2}, "needs classes"),
        ({}, {"sites": 5, "target_ranges": True}, "needs a quantity"),
        ({}, {"sites": 3, "classes_per_site": 3}, "cannot cover the 10 classes"),
        ({}, {"sites": 3, "classes_per_site": 11}, "has only 10"),
        ({}, {"sites": 4000, "sizes": "power-law"}, "at most 19 sites"),
        ({}, {"sites": 4000, "classes_per_site": 10}, "would be empty"),
        ({}, {"sites": 5001}, "too few"),
    ],
)
def test_refusals(data, rules, words):
    with pytest.raises(hanse.InputError, match=words):
        divide(table(), data, **rules)


def test_a_skewed_study_runs_and_counts_rows_without_a_target(tmp_path):
    frame = load_digits(as_frame=True).frame.iloc[:, [20, 21, 26, 36, 42, 43, -1]].rename(columns={"target": "digit"})
    frame["digit"] = frame.digit.where(frame.index >= 7)
    rules = {"file": frame, "sites": 5, "sizes": "skewed", "classes_per_site": 4, "baselines": False}
    result = hanse.simulate(hanse.Study(data={"target": "digit"}, simulation=rules, training={"rounds": 3}), tmp_path)
    assert sum(site["rows_without_target"] for site in result.sites.values()) == 7
    assert "Every site holds 4 of the 10 classes." in (tmp_path / "report.html").read_text()
