"""What the report, result.json and the terminal say of suspect sites and of the weights."""

from functools import cache
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest
from msgspec.structs import replace

import hanse
from hanse.cli.summaries import run_summary
from hanse.learning.weighting.evidence import Evidence
from hanse.report import evidence
from hanse.report.document import document
from hanse.report.page import render
from hanse.report.record import Round
from hanse.report.shares import Shares
from hanse.report.weights import MOST_STRIPS, weights
from hanse.study.settings import Corruption
from tests.browser import chromium, visit
from tests.report.test_page import HOSTILE, patients, words

INVERTED = Evidence("labels", 0.1, 0.8, 9.0, 3.0, 40)


def simulated(sites=("north", "south", "east", "west"), rounds=6, **tables):
    frame = patients(1600).assign(site=np.resize(sites, 1600))
    own = {name: rows[["age", "ill"]] for name, rows in frame.groupby("site")}
    training = {"rounds": rounds, "batch_size": 64, "algorithm": "fedavg", "learning_rate": 0.3}
    return hanse.simulate(hanse.Study(data={"target": "ill"}, sites=own, training=training, **tables), workers=1).record


@cache
def with_east_inverted(*sites):
    corruption = [{"sites": ["east"], "mode": "flip-labels"}]
    return simulated(
        ("north", "south", "east", *sites), federation={"weighting": "learned"}, simulation={"corruption": corruption}
    )


def with_sites(names, suspects):
    record = with_east_inverted("west")
    trusted = {name: 1e-9 if name in suspects else 1 / (len(names) - len(suspects)) for name in names}
    mixes = [dict.fromkeys(names, 1 / len(names))] * 2 + [trusted] * 4
    return replace(
        record,
        sites=dict.fromkeys(names, record.sites["north"]),
        rounds=[replace(done, weights=mix) for done, mix in zip(record.rounds, mixes, strict=True)],
        suspects=suspects,
        baselines=None,
        costs=None,
    )


def printed(record):
    return " ".join(" ".join(run_summary(record, Path("out"))).split())


def test_a_suspect_is_named_everywhere_with_what_became_of_it():
    record = with_east_inverted("west")
    result, page = document(record), words(record)
    assert "1 site is suspected of having wrong data: “east”" in page.partition("A logistic regression")[0]
    for text in (page, printed(record), result["suspects"]["east"]["sentence"]):
        assert "may be inverted" in text and "25.0% of the rows and ended with <0.1%" in text
        assert "run the study without it" not in text
    for text in (page, printed(record)):
        assert "not proof" in text and "found 1 of 1 corrupted site. It named no other" in text
        assert "plain averaging" in text and "averaging the clean sites" in text
    assert result["suspects"]["east"]["own"] == record.suspects["east"].own
    assert result["rounds"][0]["weights"]["east"] == pytest.approx(0.25)
    assert result["rounds"][-1]["weights"]["east"] < 1e-4
    assert result["baselines"]["clean_sites"]["loss"] < result["baselines"]["by_size"]["loss"]


def test_validation_rows_count_once_they_are_trained_on():
    record = with_east_inverted("west")
    assert "on 1,280 rows" in words(record) and "and then trained on" in words(record)
    stopped = words(replace(record, rounds=record.rounds[:2]))
    assert "on 1,280 rows" not in stopped and "Validation rows were not trained on" in stopped


def test_a_suspect_that_the_floor_keeps_in_is_advised_against():
    record = with_east_inverted()
    for text in (words(record), printed(record)):
        assert "must stay spread" in text and "run the study without it, with another site" in text
    assert "The model is still shaped by “east”" in words(record)


def test_a_real_sites_copy_leads_with_its_own_case():
    record = with_sites(list("abcde"), {"a": INVERTED, "b": replace(INVERTED, own=0.2, z=5.0)})
    own, other = (replace(record, is_simulated=False, site=name) for name in "bc")
    top = words(own).partition("A logistic regression")[0]
    assert "This site, “b”, is suspected of having wrong data. So is “a”." in top and "20.0%" in top
    assert "This site, “b”, is suspected" in printed(own)
    assert "This site is not." in words(other)


def test_no_site_is_cleared_unless_the_sites_were_examined():
    record = replace(with_east_inverted("west"), suspects={})
    assert "No site is suspected" in words(record) and "No site is suspected" in printed(record)
    assert "It missed “east”" in words(record) and "“east” ended with much less weight" in words(record)
    changed = replace(record, is_examined=False)
    assert "No site is suspected" not in words(changed) and "before the sites were examined" in words(changed)


def test_a_clean_site_that_is_named_is_owned_up_to():
    record = replace(with_east_inverted("west"), suspects={"west": INVERTED})
    assert "found 0 of 1 corrupted site. It missed “east”. It also named “west”" in words(record)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({"mode": "shuffle-labels", "share": 0.5}, "drew “ill” at random in 50.0% of the rows"),
        ({"mode": "flip-labels", "from_": 0, "to": 1}, "changed “ill” from “0” to “1”"),
        ({"mode": "flip-image"}, "mirrored the images"),
        ({"mode": "swap-codes", "column": "sex", "from_": "f", "to": "m"}, "exchanged “f” and “m” in “sex”"),
        ({"mode": "wrong-unit", "column": "age", "factor": 12.0}, "multiplied “age” by 12"),
    ],
)
def test_each_corruption_is_described(how, expected):
    record = with_east_inverted("west")
    simulation = replace(record.settings.simulation, corruption=[Corruption(sites=["east"], **how)])
    changed = replace(record, settings=replace(record.settings, simulation=simulation))
    assert f"At “east”, the simulation {expected}." in printed(changed)


def test_each_kind_of_evidence_has_its_own_words():
    target = with_east_inverted("west").schema.target
    signs = {
        kind: replace(INVERTED, kind=kind, own=0.45, classes=("cat", "dog") if kind == "confusion" else None)
        for kind in get_args(get_type_hints(Evidence)["kind"])
    }
    for describe in (evidence.finding, evidence.likely_cause):
        assert len({describe(sign, target) for sign in signs.values()}) == len(signs)
    assert "labelled “cat” look like “dog”" in evidence.finding(signs["confusion"], target)
    assert "“dog” may be recorded as “cat”" in evidence.likely_cause(signs["confusion"], target)
    assert "shuffled" in evidence.likely_cause(signs["labels"], target)
    assert "far lower" in evidence.finding(signs["level"], target)


@pytest.mark.parametrize(
    ("federation", "security", "expected"),
    [
        ({"weighting": "validation", "evaluators": 3}, {"evaluation": "plain"}, "3 sites drawn anew"),
        ({"weighting": "validation", "schedule": "async"}, {"evaluation": "plain"}, "When a site sends"),
        ({"rule": "median"}, {"aggregation": "none"}, "The median: each parameter"),
        ({"rule": "trimmed-mean", "liars": 2}, {"aggregation": "none"}, "(at each end, 2)"),
        ({"rule": "multi-krum", "norm_bound": 1.0}, {"aggregation": "none"}, "The coordinator does this"),
        ({"norm_bound": 1.0}, {}, "each site does this itself"),
    ],
)
def test_the_method_is_described(federation, security, expected):
    clock = {"batch_seconds": 1.0, "baselines": False}
    page = words(simulated(list("abcde"), 2, federation=federation, security=security, simulation=clock))
    assert expected in page and "Weights by round" in page
    assert ("No site is suspected" in page) == ("weighting" in federation)
    assert ("in proportion to its training rows" in page) == (list(federation) == ["norm_bound"])


def test_plain_averaging_clears_no_site():
    record = simulated(rounds=2, simulation={"corruption": [{"sites": ["east"], "mode": "flip-labels"}]})
    assert "does not look for such sites" in words(record) and "No site is suspected" not in words(record)
    result = document(record)
    assert (result["suspects"], result["rounds"][0]["weights"], result["baselines"]["by_size"]) == ({}, {}, None)


def test_a_round_with_some_sites_is_scaled_to_all():
    rounds = [Round(1, 0.0, {}, weights={"a": 0.8, "b": 0.2}), Round(2, 0.0, {}, weights={"b": 0.5, "c": 0.5})]
    shares = Shares(with_sites(list("abcd"), {}), rounds)
    assert shares.track(["a"]) == (0.25, [pytest.approx(0.4), None])
    assert shares.track(["c", "d"]) == (0.5, [None, pytest.approx(0.5)])


def test_a_thousand_sites_are_all_in_a_few_strips():
    names = [f"site-{number}" for number in range(1000)]
    strips = weights(with_sites(names, dict.fromkeys(names[700:], INVERTED)))["strips"]
    assert len(strips) == MOST_STRIPS and strips[0].label == "site-700"
    assert sum(strip.row_share for strip in strips if strip.is_suspect) == pytest.approx(0.3)
    assert sum(strip.last for strip in strips if not strip.is_suspect) == pytest.approx(1)


def test_names_stay_text_and_fit_a_phone(tmp_path):
    confusion = replace(INVERTED, kind="confusion", classes=(HOSTILE[0], HOSTILE[1]))
    record = with_sites([*HOSTILE, "a", "b", "c"], dict.fromkeys(HOSTILE, confusion))
    page = render(replace(record, is_simulated=False, site=HOSTILE[1]))
    assert "<script" not in page and "<img" not in page
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    with chromium() as browser, visit(browser, (tmp_path / "report.html").as_uri(), 390) as seen:
        assert (seen.requests, seen.errors, seen.overflows()) == ([], [], False)
