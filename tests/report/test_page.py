"""report.html, as text and in a browser."""

import re
import warnings
from contextlib import contextmanager
from functools import cache
from html import unescape

import matplotlib
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import hanse
from hanse.data.schema import Number, Schema, Target
from hanse.learning.coefficients import Coefficient
from hanse.report.page import render
from hanse.report.record import Baselines, Round, SiteRecord
from tests.browser import chromium, visit

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "$x^$", "北京协和医院", "W" * 100]
TASKS = {
    "binary": {"target": "ill"},
    "classes": {"target": "grade", "task": "classification"},
    "regression": {"target": "level"},
    "count": {"target": "visits", "task": "count"},
    "survival": {"target": "days", "event": "ill"},
    "untested": {"target": "ill", "test_fraction": 0},
}


def patients(rows=500):
    random = np.random.default_rng(0)
    age = random.normal(60, 10, rows)
    risk = (age - 60) / 10 + random.normal(size=rows)
    return pd.DataFrame(
        {
            "site": np.resize(["north", "south", "east", "west"], rows),
            "age": age,
            "weight": np.where(random.random(rows) < 0.2, np.nan, random.normal(80, 9, rows)),
            "ward": random.choice(["a", "b", "c"], rows),
            "ill": (risk > 0).astype(int),
            "grade": np.digitize(risk, [-1, 1]),
            "level": risk,
            "visits": random.poisson(np.exp(risk / 2)),
            "days": random.exponential(np.exp(-risk)) + 0.01,
        }
    )


def simulated(frame, data):
    sites = {name: rows.drop(columns="site") for name, rows in frame.groupby("site")}
    return hanse.simulate(hanse.Study(data=data, sites=sites)).record


@cache
def record_of(task):
    return simulated(patients(), {"features": ["age", "weight", "ward"], **TASKS[task]})


def words(record):
    text = re.sub(r"<style>.*?</style>|<[^>]*>", " ", render(record), flags=re.DOTALL)
    return " ".join(unescape(text).split())


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    @contextmanager
    def shown(record, width):
        path = tmp_path / "report.html"
        path.write_text(render(record), encoding="utf-8")
        with visit(browser, path.as_uri(), width) as seen:
            seen.unfold()
            yield seen
            assert (seen.requests, seen.errors, seen.overflows()) == ([], [], False)

    return shown


@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_shows_the_records_figures_and_its_charts(show, width):
    record = record_of("binary")
    with show(record, width) as seen:
        text, auc = seen.page.inner_text, record.scores["auc"]
        assert text("[data-metric=auc] .value") == f"{auc.value:.3f}"
        assert f"{auc.low:.3f} to {auc.high:.3f}" in text("[data-metric=auc] .range")
        assert text("[data-metric=accuracy] .value") == f"{record.scores['accuracy'].value:.1%}"
        for name, scores in record.baselines.local.items():
            assert text(f"#baselines .plot li:has-text('{name}') .value") == f"{scores['auc'].value:.3f}"
            assert text(f"#sites tr:has-text('{name}') td") == str(record.sites[name].counts.train)
        odds = np.exp(record.coefficients["ward=b"].estimate)
        assert text("#coefficients tr:has-text('ward=b') .value") == f"{odds:.2f}"
        boxes = [chart.bounding_box() for chart in seen.page.locator("svg:not(.holdings svg)").all()]
        assert len(boxes) == 5
        assert all(box["width"] > 300 and box["height"] > 100 for box in boxes)


def test_each_dot_lies_beside_its_name(show):
    with show(record_of("binary"), 1280) as seen:
        dot = seen.page.locator("#baselines svg g[clip-path] use").nth(1).bounding_box()
        name = seen.page.locator("#baselines .plot li", has_text="pooled").bounding_box()
        assert dot["y"] + dot["height"] / 2 == pytest.approx(name["y"] + name["height"] / 2, abs=2)


def test_hostile_names_stay_text(show):
    frame = patients().rename(columns={"age": HOSTILE[1], "weight": HOSTILE[2], "ward": HOSTILE[4]})
    frame["site"] = frame[HOSTILE[0]] = np.resize(HOSTILE, len(frame))
    frame[HOSTILE[0]] = frame[HOSTILE[0]].sample(frac=1, random_state=0).to_numpy()
    record = simulated(frame, {"target": "ill", "features": [*HOSTILE[:3], HOSTILE[4]]})
    record = replace(record, settings=replace(record.settings, name=HOSTILE[0]), failure=HOSTILE[1])
    with warnings.catch_warnings(action="error"):
        render(record)
    with show(record, 390) as seen:
        assert seen.page.locator("script, img").count() == 0
        assert seen.page.inner_text("h1") == HOSTILE[0]
        assert HOSTILE[1] in seen.page.inner_text("[role=alert]")
        assert sorted(seen.page.locator(".card h3").all_inner_texts()) == sorted(HOSTILE)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("binary", "Odds ratio"),
        ("classes", "compares that class with the first, “0”"),
        ("regression", "Change in “level”"),
        ("count", "Rate ratio"),
        ("survival", "Hazard ratio"),
        ("untested", "could not be scored. There are no test rows."),
    ],
)
def test_every_task_is_put_in_words(task, expected):
    text = words(record_of(task))
    assert expected in text
    assert "ward=b" in text
    assert "against “a”" in text
    assert not re.search(r"\b(None|nan|inf)\b", text)


def test_cautions_appear_only_where_they_apply():
    record, cautions = record_of("binary"), ["is penalised", "filled in once", "treat rows as independent"]
    settings = replace(record.settings, data=replace(record.settings.data, subject="patient"))
    assert all(caution in words(replace(record, settings=settings)) for caution in cautions)
    assert not any(caution in words(replace(record, l2=0.0, imputed=[])) for caution in cautions)


def test_a_real_federation_keeps_each_sites_figures_at_the_site():
    record = record_of("binary")
    sites = {name: SiteRecord(counts=own.counts, weight=own.weight) for name, own in record.sites.items()}
    text = words(replace(record, is_simulated=False, baselines=None, sites=sites))
    assert "its own scores stay at that site" in text
    assert "only a simulation can make it" in text


def test_a_column_left_out_is_named_once():
    frame = patients()[["site", "age", "ill"]].assign(constant=1)
    assert words(simulated(frame, {"target": "ill"})).count("constant") == 1


def test_odd_coefficients_are_shown():
    record = record_of("binary")
    odd = {
        "age": Coefficient(1e200, 1e250),
        "weight": Coefficient(-900.0, None),
        "ward=b": Coefficient(None, None),
    }
    text = words(replace(record, coefficients=record.coefficients | odd))
    assert all(part in text for part in [">1,000", "<0.001", "not estimated", "Determined by other inputs"])


def test_a_model_on_tensors_with_one_round():
    record = record_of("binary")
    schema = Schema(record.schema.target, [], 100, tensor_shape=[1, 28, 28])
    text = words(replace(record, schema=schema, coefficients=None, rounds=record.rounds[:1]))
    assert "tensors of shape 1 \N{MULTIPLICATION SIGN} 28" in text
    assert "no curve to draw" in text
    assert "Coefficients" not in text


def test_a_huge_study_is_cut_short():
    record, names = record_of("classes"), [f"site {index}" for index in range(10_000)]
    target = Target("grade", "classification", [str(index) for index in range(100)])
    schema = Schema(target, [Number(f"x{index}", 0.0, 0.0, 2.0) for index in range(20)], 100)
    inputs = [f"{name} | {label}" for name in schema.input_names for label in target.classes[1:]]
    page = render(
        replace(
            record,
            schema=schema,
            coefficients=dict.fromkeys(inputs, Coefficient(0.5, 0.1)),
            sites=dict.fromkeys(names, record.sites["north"]),
            baselines=Baselines(record.scores, dict.fromkeys(names, record.baselines.local["north"])),
            rounds=[Round(number, 0.0, record.rounds[0].scores) for number in range(1, 5000)],
        )
    )
    assert len(page) < 1_000_000
    assert page.count("result.json has the rest") == 4


def test_the_page_is_the_same_whatever_the_users_plot_settings():
    record = record_of("binary")
    page = render(record)
    with matplotlib.rc_context({"text.usetex": True, "axes.grid": True}):
        assert render(record) == page
        assert matplotlib.rcParams["text.usetex"]
    assert "http:" not in page
    assert "https:" not in page
