"""A site is warned of its own likely unit and coding errors, and tells no one."""

import msgspec
import numpy as np
import pytest

import hanse
from benchmarks import real_studies
from hanse.data.oddities import Moments
from hanse.federation import survey
from tests.network.federation import COORDINATOR, Federation, write_study
from tests.support import by_site, cohort, command, needs_data, study, surveyed, watch

COLUMNS = ["age", "weight", "height", "change", "male", "arm", "pain"]
RANDOM = ("union", "below", "above")  # Sums that sites blind with random numbers.


def patients(rows=800, sites=4):
    rng = np.random.default_rng(1)
    return cohort(rows, sites=sites).assign(
        weight=rng.normal(78, 15, rows),
        height=rng.normal(170, 9, rows),
        change=rng.normal(0, 2, rows),
        male=(rng.random(rows) < 0.8).astype(int),
        arm=rng.choice(["drug", "placebo", "none"], rows, p=[0.75, 0.15, 0.1]),
        pain=rng.integers(4, size=rows),
        rare=(rng.random(rows) < 0.15).astype(int),
    )


def spoilt(table, column, change, site="s1"):
    return table.assign(**{column: table[column].mask(table.site == site, change(table[column]))})


def study_of(table, target="sick", **data):
    return study(table, target, {"features": COLUMNS, "categorical": ["pain"], **data})


def notes(of_study):
    return {name: site.holdings.notes for name, site in surveyed(of_study)[0].items() if site.holdings.notes}


@pytest.mark.parametrize("sites", [3, 4, 12])
@pytest.mark.parametrize(
    ("target", "column", "change", "words"),
    [
        ("sick", "age", lambda v: v * 12, "12 (months and years)"),
        ("sick", "weight", lambda v: v * 2.2046, "2.2 (pounds and kilograms)"),
        ("sick", "weight", lambda v: v / 2.2046, "2.2 (pounds and kilograms)"),
        ("sick", "weight", lambda v: v * 1000, "1,000 ("),
        ("sick", "height", lambda v: v / 100, "100 (centimetres and metres"),
        ("sick", "height", lambda v: v * 4.5, "another unit?"),
        ("sick", "change", lambda v: v * 10, "standard deviation"),
        ("pressure", "pressure", lambda v: v / 10, "10 ("),
        ("sick", "male", lambda v: 1 - v, "swapped"),
        ("sick", "arm", lambda v: v.replace({"drug": "placebo", "placebo": "drug"}), "'placebo' and 'drug' swapped"),
        ("rare", "rare", lambda v: 1 - v, "swapped"),
        ("sick", "male", lambda v: v + 1, "'1', '2' here, and '0', '1' at the other sites"),
        ("sick", "pain", lambda v: v + 1, "coded in another way"),
        ("sick", "height", lambda v: v * 0, "always 0"),
    ],
)
def test_only_the_faulty_site_is_warned(sites, target, column, change, words):
    found = notes(study_of(spoilt(patients(200 * sites, sites), column, change), target))
    assert list(found) == ["s1"]
    (note,) = found["s1"]
    assert note.startswith(f"'{column}'") and words in note


def test_a_target_in_another_coding():
    found = notes(study_of(spoilt(patients(), "sick", lambda v: v + 1), task="classification"))
    assert list(found) == ["s1"] and "coded in another way" in found["s1"][0]


@pytest.mark.parametrize("change", [lambda v: v * 12, lambda v: v / 12], ids=["larger", "smaller"])
def test_small_sites_are_not_blamed_for_a_site_with_most_rows(change):
    table = patients(1200, 6).replace({"site": {"s2": "s1", "s3": "s1", "s4": "s1"}})
    assert list(notes(study_of(spoilt(spoilt(table, "weight", change), "male", lambda v: 1 - v)))) == ["s1"]


def test_two_sites_are_both_warned():
    assert list(notes(study_of(spoilt(patients(sites=2), "height", lambda v: v / 100)))) == ["s0", "s1"]


@pytest.mark.parametrize(("rows", "sites"), [(800, 2), (800, 4), (3000, 200)])
def test_clean_sites_are_quiet(rows, sites):
    table = patients(rows, sites).assign(age=lambda t: np.random.default_rng(2).normal(55, 10, len(t)))
    assert notes(study_of(table, features=[*COLUMNS, "dose", "income"])) == {}


def test_an_older_cohort_and_a_womens_clinic_are_no_errors():
    table = spoilt(spoilt(patients(), "age", lambda v: v - 25, "s0"), "male", lambda v: v * 0, "s2")
    assert notes(study_of(spoilt(table, "height", lambda v: v + 170))) == {}


@pytest.mark.parametrize(("target", "how"), [("grade", {"classes_per_site": 2}), ("pressure", {"target_ranges": True})])
def test_partitions_by_target_are_quiet(target, how):
    data = {"target": target, "features": COLUMNS}
    assert notes(hanse.Study(data=data, simulation={"file": patients(), "sites": 6, **how})) == {}


def test_many_faulty_columns_give_a_short_list():
    table, rng = patients(), np.random.default_rng(3)
    volumes = {f"v{i}": rng.normal(5, 1, len(table)) * np.where(table.site == "s1", 1000, 1) for i in range(40)}
    found = notes(study_of(table.assign(**volumes), features=["v*"], categorical=None))
    assert list(found) == ["s1"] and len(found["s1"]) == 4 and found["s1"][-1].endswith("and 29 more.")


def test_a_site_takes_its_own_part_out():
    values = np.random.default_rng(0).gamma(2, 5, 100)
    whole, part, rest = (Moments(len(v), v.mean(), v.std()) for v in (values, values[:30], values[30:]))
    assert whole.without(part) == pytest.approx(rest)


def test_nothing_more_leaves_a_site(monkeypatch):
    """The traffic is that of the same study with no comparison."""
    faulty = study_of(spoilt(patients(), "age", lambda v: v * 12))
    assert notes(faulty)
    _, traffic = watch(faulty, monkeypatch)
    monkeypatch.setattr(survey, "compare", lambda *_: [])
    _, without = watch(faulty, monkeypatch)

    def sent(seen):
        return (
            [(site, type(m), reply if isinstance(m, survey.Notice) else None) for site, m, reply in seen.replies],
            [(site, list(map(len, blocks))) for site, _, blocks in seen.blocks],
            [{k: total.tolist() for k, total in (sums or {}).items() if k not in RANDOM} for _, _, sums in seen.opened],
        )

    assert sent(traffic) == sent(without)
    kinds = {type(m).__name__ for _, m, _ in traffic.replies if type(m).__module__.startswith(survey.__name__)}
    assert kinds == {
        *("Introduce", "CheckTargetValues", "TargetSigns", "CountLabels", "KeepClasses", "CountRows", "CountLeftOut"),
        *("Contents", "Presence", "ProposeLabels", "CheckSpelling", "Totals", "Squares", "PairsApart", "AdoptSchema"),
    }
    adoptions = [(m, reply) for _, m, reply in traffic.replies if isinstance(m, survey.AdoptSchema)]
    assert [reply for _, reply in adoptions] == [None] * 4
    pooled, (totals,) = adoptions[0][0].pooled, traffic.totals_of("Totals")
    assert [moments.mean for moments in pooled.moments.values()] == (totals["sums"] / totals["values"]).tolist()


def test_no_count_under_five_reaches_a_site(monkeypatch):
    table = patients().assign(pain=lambda t: t.pain.mask(t.index.isin([1, 2]), 9))
    _, traffic = watch(study_of(table, categorical={"pain": [0, 1, 2, 3, 9]}), monkeypatch)
    pooled = msgspec.to_builtins(next(m.pooled for _, m, _ in traffic.replies if isinstance(m, survey.AdoptSchema)))
    assert list(pooled["people"]["pain"]) == ["0", "1", "2", "3"]
    assert min(count for counts in pooled["people"].values() for count in counts.values()) >= 5


def test_check_and_simulate_show_the_note(tmp_path):
    file = write_study(
        tmp_path, '[[simulation.corruption]]\nsites = ["s1"]\nmode = "wrong-unit"\ncolumn = "age"\nfactor = 12\n'
    )
    for arguments in (["check", file], ["simulate", file, "--out", tmp_path / "out"]):
        assert "Site s1: 'age' averages" in command(*arguments).stdout


def test_a_real_sites_operator_sees_it_once_before_training(tmp_path):
    table = spoilt(cohort(400), "age", lambda v: v * 12)
    with Federation(write_study(tmp_path, "[training]\nalgorithm = 'fedavg'\nrounds = 2\n", table)) as run:
        run.serve()
        run.join_all()
        run.finish()
    said, words = run.output("s1"), "'age' averages"
    assert said.count(words) == 1 and said.index(words) < said.index("Trained round")
    assert words in run.result("s1")["sites"]["s1"]["notes"][0]
    assert not any(words in run.output(name) for name in [COORDINATOR, *by_site(table)] if name != "s1")
    kept = [path for path in (run.folder / COORDINATOR).rglob("*") if path.is_file()]
    assert not any(words.encode() in path.read_bytes() for path in kept)


@needs_data
def test_real_sites_are_quiet_until_one_gives_months():
    for name in real_studies.BRAIN_AGE:
        assert notes(real_studies.brain_age(name)) == {}
    assert notes(real_studies.raw_heart()) == {}
    months = {"simulation.corruption": [{"sites": ["NYU"], "mode": "wrong-unit", "factor": 12}]}
    found = notes(real_studies.brain_age("abide1").changed(months))
    assert list(found) == ["NYU"] and "months and years" in found["NYU"][0]
