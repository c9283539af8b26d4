"""The statistics round, and its rules on what is too small to open."""

import msgspec
import numpy as np
import pandas as pd
import pytest

import hanse
from hanse.data.schema import Category, Missing, Number
from tests.support import FEATURES, by_site, cohort, run, study, watch

TABLE = cohort(400)
TRAIN = TABLE[TABLE.fold == "train"]
ROW = np.arange(len(TABLE))


def with_columns(data=None, **columns):
    """A run in which the new columns become features by default."""
    table = TABLE[[*FEATURES, "sick", "site", "fold"]].assign(**columns)
    return run(table, data={"features": None, **(data or {})})


def features_of(result, column):
    return [feature for feature in result.model.card.schema.features if feature.column == column]


def in_first_training_rows(count, value, otherwise):
    return np.where(np.isin(ROW, TRAIN.index[:count]), value, otherwise)


def test_scaling_and_filling_come_from_training_rows_alone():
    age = TABLE.age.where(ROW % 7 > 0) + 1e9 + 500 * (TABLE.fold == "test")
    number, flag = features_of(with_columns(age=age), "age")
    own = age[TRAIN.index]
    assert (number.fill, number.center) == pytest.approx((own.mean(), own.mean()), rel=1e-15)
    assert number.scale == pytest.approx((own - 1e9).std(ddof=0), rel=1e-9)
    assert flag == Missing("age")


def test_sites_may_save_their_files_differently(tmp_path):
    table = TABLE.assign(stage=TABLE.stage.map({"I": 1, "II": 2, "III": 3}), sick=TABLE.sick.map({0: "no", 1: "yes"}))
    sites, data = by_site(table), {"features": [*FEATURES, "stage"], "categorical": ["stage"]}
    files = {
        name: tmp_path / f"{name}.{kind}" for name, kind in zip(sites, ["csv", "tsv", "xlsx", "parquet"], strict=True)
    }
    sites["s0"].iloc[:, ::-1].astype({"stage": float}).to_csv(files["s0"], sep=";", decimal=",", index=False)
    sites["s1"].rename(columns=str.upper).assign(SICK=sites["s1"].sick + " ").to_csv(files["s1"], sep="\t")
    sites["s2"].to_excel(files["s2"], startrow=2, index=False)
    sites["s3"].assign(extra=1).to_parquet(files["s3"])
    clean, messy = run(sites, data=data), run(files, data=data)
    assert list(messy.coefficients) == ["intercept", *FEATURES, "stage=2", "stage=3"]
    for name, expected in clean.coefficients.items():
        assert messy.coefficients[name] == pytest.approx(expected, rel=1e-9)


def test_a_site_can_have_its_own_encoding(tmp_path):
    sites = by_site(TABLE.assign(stage=TABLE.stage.replace("I", "léger")))
    sites["s0"].to_csv(tmp_path / "s0.csv", encoding="cp1252", index=False)
    with pytest.raises(hanse.InputError, match=r"site s0, .*s0.csv: The file is not UTF-8"):
        run({**sites, "s0": tmp_path / "s0.csv"})
    result = run({**sites, "s0": {"file": tmp_path / "s0.csv", "encoding": "cp1252"}}, data={"features": ["stage"]})
    assert features_of(result, "stage")[0].labels == ["II", "III", "léger"]


@pytest.mark.parametrize(
    "name, values",
    [
        ("patient_id", np.random.default_rng(0).integers(1e7, 1e8, len(TABLE))),
        ("PatientID", ROW // 2),
        ("MRN", [f"A{n % 37}" for n in ROW]),
        ("k", ROW * 3),
        ("k", [f"P-{n // 40:03}" for n in ROW]),
        ("code", [f"X{n:x}" for n in ROW]),
        ("remarks", ["no findings" if n % 3 == 0 else f"seen on ward {n}x{n}" for n in ROW]),
        ("seen", pd.date_range("2020-01-01", periods=len(TABLE)).strftime("%d/%m/%Y")),
        ("admission_date", 43_000 + ROW % 90),
    ],
)
def test_identifiers_free_text_and_dates_are_left_out_and_reported(name, values):
    result = with_columns(**{name: values})
    assert list(result.coefficients) == ["intercept", *FEATURES]
    assert name in result.left_out_columns and name in result.notes[0]


def test_a_number_that_may_be_an_identifier_is_not_used_in_silence():
    result = with_columns(k=np.random.default_rng(0).permutation(10**6)[: len(TABLE)])
    assert any("'k'" in note and "identifier" in note for note in result.notes)


def test_a_study_can_insist_on_a_column_that_looks_like_an_identifier():
    assert "visit_number" in with_columns({"features": ["*", "visit_number"]}, visit_number=ROW % 9).coefficients


@pytest.mark.parametrize("values", [(1, 0), (2, 1), (0.5, 37.0), ("yes", "no")])
def test_a_column_in_which_four_people_differ_is_left_out_but_five_are_enough(values):
    data = {"categorical": {"rare": list(values)}} if values[0] == "yes" else {}
    assert "rare" in with_columns(data, rare=in_first_training_rows(4, *values)).left_out_columns
    assert features_of(with_columns(data, rare=in_first_training_rows(5, *values)), "rare")


def test_people_are_counted_rather_than_rows():
    person, rare = in_first_training_rows(30, -1, ROW), in_first_training_rows(30, 1, 0)
    assert features_of(with_columns(rare=rare), "rare")
    assert "rare" in with_columns({"subject": "who"}, who=person, rare=rare).left_out_columns


def test_a_missing_value_flag_needs_five_people():
    few, enough = (with_columns(age=in_first_training_rows(count, np.nan, TABLE.age)) for count in (4, 5))
    assert "age (missing)" in enough.coefficients and "age (missing)" not in few.coefficients
    assert "'age'" in few.notes[0]


def test_two_flags_never_differ_by_a_few_people():
    def flags(gap):
        result = with_columns(
            age=in_first_training_rows(20, np.nan, TABLE.age), dose=in_first_training_rows(20 + gap, np.nan, TABLE.dose)
        )
        return [name for name in result.coefficients if "missing" in name]

    assert flags(0) == flags(4) == ["age (missing)"]
    assert flags(5) == ["age (missing)", "dose (missing)"]


def test_a_column_wholly_missing_at_one_site_is_used_with_no_flag_for_that_site():
    result = with_columns(age=TABLE.age.where(TABLE.site != "s0"))
    [number] = features_of(result, "age")
    assert isinstance(number, Number) and number.fill == pytest.approx(TRAIN.age[TRAIN.site != "s0"].mean())


@pytest.mark.parametrize(
    "values", [TABLE.site, (TABLE.site == "s0") * 1.5 + 1.5, TABLE.age.where(TABLE.site == "s0")], ids=range(3)
)
def test_a_column_that_would_open_one_sites_totals_is_left_out(values):
    assert "place" in with_columns(place=values).left_out_columns


def test_what_is_constant_at_each_of_many_sites_is_kept():
    table = cohort(600, sites=9)
    number = table.site.str[1].astype(int)
    table = table.assign(tesla=1.5 + 1.5 * (number % 2), maker=np.where(number < 3, "A", "B"))
    assert {"tesla", "maker=B"} <= run(table, data={"features": ["age", "tesla", "maker"]}).coefficients.keys()


def test_few_sites_cannot_have_many_inputs_that_are_constant_at_each():
    number = TABLE.site.str[1].astype(int)
    assert with_columns(beds=100 * number + 50, staff=number**2).left_out_columns.keys() == {"beds", "staff"}


@pytest.mark.parametrize("coding", [{0: 0, 1: 1}, {0: 2, 1: 1}, {0: "no", 1: "yes"}])
def test_an_indicator_a_few_people_away_from_another_is_left_out(coding):
    def left_out(flipped):
        return with_columns(smoker=TABLE.smoker.map(coding), treated=flipped.map(coding)).left_out_columns

    def flipped(count):
        return TABLE.smoker.where(in_first_training_rows(count, False, True), 1 - TABLE.smoker)

    assert not left_out(flipped(0)) and not left_out(flipped(5))
    assert list(left_out(flipped(1))) == list(left_out(flipped(4))) == ["treated"]
    assert list(left_out(TABLE.smoker.where(TABLE.site != "s0", 1 - TABLE.smoker))) == ["treated"]


def test_only_the_label_that_clashes_is_merged():
    second = np.where(TABLE.stage == "III", "x", np.where(ROW % 3 == 0, "b", "a"))
    second[TRAIN.index[(TRAIN.stage == "III")][0]] = "b"
    result = with_columns(stage=TABLE.stage, second=second)
    assert features_of(result, "second") == [Category("second", ["a", "b"], "a")]


def test_two_flags_never_differ_by_a_site():
    both = TABLE.age.where((ROW % 5 > 0) | (TABLE.site == "s0"))
    result = with_columns(hdl=both * 2 + TABLE.dose * 1e8, ldl=(both + TABLE.income / 1e5).where(TABLE.site != "s0"))
    assert [name for name in result.coefficients if "missing" in name] == ["hdl (missing)"]


def test_rare_labels_become_other_or_join_the_commonest():
    common = np.where(ROW % 3 == 0, "b", "a")
    few = with_columns(kind=in_first_training_rows(4, "z", common))
    assert features_of(few, "kind") == [Category("kind", ["a", "b"], "a")]
    assert "'kind'" in few.notes[0]
    scattered = with_columns(kind=in_first_training_rows(8, np.array(["x", "y"])[ROW % 2], common))
    assert features_of(scattered, "kind") == [Category("kind", ["a", "b", "(other)"], "a")]


def test_many_labels_are_all_found():
    table = cohort(3000, sites=3)
    table = table.assign(code=[f"c{n % 83}" for n in range(3000)])
    result = run(table, data={"features": ["code"], "categorical": ["code"]})
    assert len(features_of(result, "code")[0].labels) == 83


def test_a_class_of_few_people_is_left_out_before_any_statistic_is_summed():
    table = TABLE.assign(grade=in_first_training_rows(2, "tyop", TABLE.grade))
    result = run(table, "grade")
    assert result.classes == ["high", "low", "medium"]
    assert sum(site["rows_in_rare_classes"] for site in result.sites.values()) == 2 and "2 rows" in result.notes[0]
    assert features_of(result, "age")[0].center == pytest.approx(TRAIN.age[2:].mean())


def test_filters_patterns_marks_and_rows_without_a_target():
    table = TABLE.assign(
        lab_a=TABLE.dose * 2, lab_b=TABLE.age.where(ROW % 5 > 0, 0), lab_c=1, visits=TABLE.visits.where(ROW % 10 > 0)
    )
    data = {
        "features": ["LAB *"],
        "ignore": ["*_c"],
        "missing": {"lab_b": [0]},
        "positive": {"above": 0},
        "keep": {"age": {"min": 50}, "stage": ["i", "II"]},
    }
    result, kept = run(table, "visits", data), (table.age >= 50) & (table.stage != "III")
    assert list(result.coefficients) == ["intercept", "lab_a", "lab_b", "lab_b (missing)"]
    counts = pd.DataFrame(result.sites).T
    assert counts.rows_filtered_out.sum() == (~kept).sum()
    assert counts.rows_without_target.sum() == (kept & table.visits.isna()).sum() > 0
    assert f"Left out {counts.rows_without_target.sum()} rows with no target." in result.notes
    used = table[kept & table.visits.notna() & (table.fold == "test")]
    assert result.metrics["accuracy"] == np.mean(
        result.model.predict(used)["prediction"].astype(int) == (used.visits > 0)
    )


@pytest.mark.parametrize(
    "values, task, classes",
    [
        (TABLE.sick + 1, "classification", ["1", "2"]),
        (TABLE.sick.astype(bool), "classification", ["false", "true"]),
        (TABLE.grade.str.title(), "classification", ["High", "Low", "Medium"]),
        (TABLE.age.round(), "regression", None),
        (TABLE.sick / 2, "regression", None),
    ],
)
def test_the_task_is_inferred(values, task, classes):
    result = run(TABLE.assign(y=values), "y", {"features": ["dose"]})
    assert (result.task, result.classes) == (task, classes)


def altered(site, **columns):
    sites = by_site(TABLE)
    sites[site] = sites[site].assign(**columns)
    return sites


@pytest.mark.parametrize(
    "sites, target, data, message",
    [
        (TABLE, "visits", {}, "could be classes or a quantity"),
        (TABLE, "sik", {}, "no column 'sik'. Did you mean 'sick'"),
        (TABLE, "sick", {"ignore": ["incme"], "features": None}, "Did you mean 'income'"),
        (TABLE, "sick", {"missing": {"dosse": [0]}}, "Did you mean 'dose'"),
        (TABLE, "sick", {"features": ["age", "sick"]}, "'sick' cannot be in 'data.features'"),
        (TABLE, "sick", {"positive": [7]}, "needs two classes"),
        (TABLE, "sick", {"keep": {"age": {"min": 500}}}, "site s0.*No row is left"),
        (TABLE, "sick", {"ranges": {"age": [50, 60]}}, "site s0.*outside 'data.ranges'"),
        (TABLE, "grade", {"classes": ["low", "high"]}, "site s0.*'data.classes' does not list"),
        (TABLE, "sick", {"features": ["stage"], "categorical": {"stage": ["I", "II"]}}, "does not list"),
        (TABLE, "pressure", {"task": "count"}, "whole numbers from 0 up"),
        (TABLE, "sick", {"subject": "stage"}, "both sides of the split"),
        (TABLE.assign(pressure=7.5), "pressure", {}, "same in every training row"),
        (TABLE.assign(pressure=in_first_training_rows(4, 9.5, 0.5)), "pressure", {}, "Fewer than 5 people"),
        (TABLE.assign(died=TABLE.died * (TABLE.site == "s0")), "days", {"event": "died"}, "Only one site has events"),
        (altered("s2", died=lambda t: t.died + 1), "days", {"event": "died"}, "site s2.*name the event"),
        (altered("s2", fold="holdout"), "sick", {}, "site s2.*must say train, test or validation"),
        (altered("s2", smoker=lambda t: t.smoker.map({0: "no", 1: "yes"})), "sick", {}, "site s2.*'smoker' holds text"),
        (altered("s2", sick=lambda t: t.sick.map({0: "no", 1: "yes"})), "sick", {}, "site s2.*'sick' holds text"),
        (altered("s2", grade=lambda t: t.grade.str[0]), "grade", {}, "site s2.*shares no label"),
        (altered("s2", grade=lambda t: t.grade.str[0]), "grade", {"positive": "high"}, "site s2.*spelled otherwise"),
        (
            altered("s2", stage=lambda t: "stage " + t.stage),
            "sick",
            {"features": ["stage"]},
            "site s2.*shares no label",
        ),
        (
            {**by_site(TABLE), "s2": by_site(TABLE)["s2"].rename(columns={"dose": "doses"})},
            "sick",
            {"features": None},
            "site s2: It has no column 'dose'.*Did you mean 'doses'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_name_their_site_and_cause(sites, target, data, message):
    with pytest.raises(hanse.InputError, match=message):
        run(sites, target, data)


def test_an_errors_cause_holds_no_value():
    sites = altered("s2", age=lambda t: t.age.astype(str).where(t.index != 9, "about 61"))
    with pytest.raises(hanse.InputError) as raised:
        run(sites)
    assert "about 61" in str(raised.value) and "61" not in raised.value.cause


def test_an_undeclared_code_for_missing_is_pointed_out_at_its_site():
    result = run(altered("s2", age=lambda t: t.age.where(t.index % 9 > 0, -9999)))
    assert [name for name, site in result.sites.items() if site["notes"]] == ["s2"]


@pytest.mark.parametrize("aggregation", ["masked", "none"])
def test_planted_values_never_leave_their_site(aggregation, monkeypatch):
    table = TABLE[[*FEATURES, "grade", "site", "fold"]].assign(
        name=[f"SECRET-{n}" for n in ROW],
        remarks=["SECRET usual" if n % 3 == 0 else f"SECRET {n}x" for n in ROW],
        kind=in_first_training_rows(4, "SECRET rare", np.where(ROW % 3 == 0, "public-b", "public-a")),
        grade=in_first_training_rows(3, "SECRET class", TABLE.grade),
    )
    outcome, traffic = watch(
        study(table, "grade", {"features": None}, security={"aggregation": aggregation}), monkeypatch
    )
    encode = msgspec.msgpack.Encoder(enc_hook=lambda array: array.tobytes()).encode
    told = encode([traffic.replies, outcome.survey])
    assert b"public-a" in told and b"SECRET" not in told
    proposed = [hanse.secure.union.read_union(totals["union"]) for totals in traffic.totals_of("ProposeLabels")]
    assert b"public-a" in encode(proposed) and b"SECRET" not in encode(proposed)
