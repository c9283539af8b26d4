"""The report's sentences and numbers."""

import math

import pytest

from hanse.models.metrics import Metric, undefined
from hanse.report import formatting, glossary, wording
from hanse.report.comparison import Standing, standing, verdicts
from hanse.report.record import Baselines
from hanse.study.settings import Condition

OURS = Metric(0.8, 0.75, 0.85)


@pytest.mark.parametrize(
    ("theirs", "on_auc", "on_error"),
    [
        (Metric(0.6, 0.5, 0.7), Standing.CLEARLY_AHEAD, Standing.CLEARLY_BEHIND),
        (Metric(0.7, 0.6, 0.78), Standing.AHEAD, Standing.BEHIND),
        (Metric(0.80001, 0.75, 0.85), Standing.LEVEL, Standing.LEVEL),
        (Metric(0.9, 0.86, 0.95), Standing.CLEARLY_BEHIND, Standing.CLEARLY_AHEAD),
        (Metric(1.0), Standing.BEHIND, Standing.AHEAD),
        (undefined("No rows."), Standing.UNKNOWN, Standing.UNKNOWN),
    ],
)
def test_a_difference_is_clear_only_if_the_intervals_are_apart(theirs, on_auc, on_error):
    assert standing(OURS, theirs, "auc") == on_auc
    assert standing(OURS, theirs, "mae") == on_error


def test_a_site_that_did_better_alone_is_named():
    local = {"weak": {"auc": Metric(0.6, 0.5, 0.7)}, "strong": {"auc": Metric(0.82, 0.77, 0.87)}}
    assert verdicts(OURS, Baselines({"auc": OURS}, local), "auc") == [
        "The federation did clearly better than “weak” alone: the intervals do not overlap.",
        "The federation scored worse than “strong” alone, but the intervals do not establish a difference.",
        "The federation scored the same as the model trained on all rows pooled.",
    ]


def test_the_headline_falls_back_on_a_metric_that_has_a_value():
    assert glossary.headline({"auc": OURS, "accuracy": OURS}) == "auc"
    assert glossary.headline({"auc": undefined("One class."), "accuracy": OURS}) == "accuracy"
    assert glossary.headline({"mae": undefined("No rows.")}) is None


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("yes", "“yes”"),
        ([1, 2.0], "one of “1” and “2”"),
        (Condition(min=0.0, below=6.5), "at least 0 and below 6.5"),
        (Condition(exclude=["none"]), "not “none”"),
    ],
)
def test_the_rule_for_a_positive_case(rule, text):
    assert wording.rule_in_words(rule) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.012345, "0.0123"), (9.999, "10.0"), (12345.6, "12,346"), (1e300, "1.00e+300")],
)
def test_numbers(value, text):
    assert formatting.number(value) == text


def test_a_share_is_never_rounded_to_none_or_all():
    assert [formatting.percent(x) for x in (0, 1e-5, 0.99999, 1)] == ["0.0%", "<0.1%", ">99.9%", "100.0%"]


def test_ratios_keep_small_effects_and_survive_huge_ones():
    assert formatting.effect(Metric(0.004, 0.001, 0.007), True) == ["1.0040", "1.0010", "1.0070"]
    assert formatting.effect(Metric(math.log(2), -1e9, 1e9), True) == ["2.00", "<0.001", ">1,000"]
