"""What a report says of time, energy, traffic and the worst site, on records whose figures are set by hand."""

import pytest
from msgspec.structs import replace

from hanse.cli.summaries import run_summary
from hanse.federation.costs import Cost, Costs
from hanse.federation.spread import Spread
from hanse.models.metrics import Metric, undefined
from hanse.report import units
from hanse.report.document import document
from hanse.report.fairness import fairness, sentences
from hanse.report.page import render
from hanse.report.policy import policy
from hanse.report.record import Round
from hanse.study.settings import Federation, Security
from tests.browser import chromium, visit
from tests.report.test_page import HOSTILE, record_of, words

COUNTS = {"iterations": 1200, "updates": 8, "messages": 16, "bytes_up": 10**6, "bytes_down": 1_500_000}
UNTIMED = Cost(**COUNTS, other_bytes=900)
TIMED = replace(UNTIMED, parallel_seconds=600.0, busy_seconds=1800.0, idle_seconds=600.0)
POWERED = replace(TIMED, busy_joules=7.0e6, idle_joules=2.0e5)


def costing(total, timeline=None, end=600.0):
    record = record_of("binary")
    halfway = replace(total, bytes_up=1, parallel_seconds=total.parallel_seconds and 300.0, idle_joules=None)
    rounds = [
        Round(number, 0.0, {"accuracy": Metric(value), "loss": Metric(1 - value)}, cost=cost)
        for number, value, cost in [(1, 0.6, halfway), (2, 0.7, total)]
    ]
    costs = Costs(total, dict.fromkeys(record.sites, total), timeline or {}, end)
    return replace(record, algorithm="fedavg", rounds=rounds, costs=costs)


def scoring(task, name, values):
    """The sites are east, north, south and west."""
    record = record_of(task)
    sites = {
        label: replace(site, scores={"auc": undefined("One class."), name: Metric(value)})
        for (label, site), value in zip(record.sites.items(), values, strict=True)
    }
    return replace(record, sites=sites)


def at_north(record, spread):
    sites = {name: site if name == "north" else replace(site, scores=None) for name, site in record.sites.items()}
    return replace(record, is_simulated=False, baselines=None, site="north", sites=sites, spread=spread)


def test_units():
    assert [units.duration(x) for x in (0, 0.03, 68.4, 600, 9000)] == ["0 s", "30.0 ms", "68.4 s", "10.0 min", "2.50 h"]
    assert [units.energy(x) for x in (0.5, 1500, 7.2e6)] == ["0.500 J", "1.50 kJ", "2.00 kWh"]
    assert [units.size(x) for x in (0, 12, 1500, 2.5e9)] == ["0 B", "12 B", "1.50 kB", "2.50 GB"]


@pytest.mark.parametrize(
    ("total", "sentence", "measures"),
    [
        (UNTIMED, "1,200 iterations and 2.50 MB of traffic", ["traffic"]),
        (UNTIMED, "For times, set simulation.batch_seconds", ["traffic"]),
        (TIMED, "For energy, state the sites' power in simulation.watts", ["time", "traffic"]),
        (
            POWERED,
            "10.0 min, 2.00 kWh and 2.50 MB of traffic. The sites were idle for 25.0%",
            ["time", "energy", "traffic"],
        ),
    ],
)
def test_what_is_known_is_shown_and_the_rest_has_its_setting_named(total, sentence, measures):
    text = words(costing(total))
    assert sentence in text
    assert [name for name in ("time", "energy", "traffic") if f"Accuracy by {name}" in text] == measures
    assert "None" not in text


def test_costs_in_the_result_and_the_terminal(tmp_path):
    result = document(costing(POWERED))
    assert result["costs"]["busy_joules"] == result["sites"]["north"]["cost"]["busy_joules"] == 7.0e6
    assert [done["cost"]["parallel_seconds"] for done in result["rounds"]] == [300, 600]
    assert "Training took 10.0 min" in "\n".join(run_summary(costing(TIMED), tmp_path))
    assert "Training took" not in "\n".join(run_summary(costing(UNTIMED), tmp_path))


@pytest.mark.parametrize("width", [390, 1280])
def test_the_timeline_puts_each_job_in_its_place(tmp_path, width):
    record = costing(POWERED, {HOSTILE[0]: [(0, 75), (150, 225)], HOSTILE[4]: [(0, 150), (150, 300)]}, end=300.0)
    (tmp_path / "report.html").write_text(render(record), encoding="utf-8")
    with chromium() as browser, visit(browser, (tmp_path / "report.html").as_uri(), width) as seen:
        seen.unfold()
        assert (seen.errors, seen.overflows(), seen.page.locator("script").count()) == ([], False, 0)
        assert [path.get_attribute("d") for path in seen.page.locator(".timeline path").all()] == [
            "M0.0 0.5h250.0M0.0 1.5h500.0",
            "M500.0 0.5h250.0M500.0 1.5h500.0",
        ]
        text = seen.page.inner_text("#costs")
        assert "first 2 of 4 sites" in text
        assert "first 5.00 min of 10.0 min" in text


def test_the_worst_site_is_named_even_if_it_has_no_auc():
    record = scoring("binary", "accuracy", [0.9, 0.5, 0.7, 0.9])
    found = document(record)["fairness"]
    assert found["worst"] == {"site": "north", "value": 0.5, "test_rows": 25}
    assert (found["median"], found["standard_deviation"]) == pytest.approx((0.8, 0.0275**0.5))
    assert "Accuracy is worst at “north”: 50.0% on 25 test rows." in words(record)


def test_the_largest_error_is_the_worst_and_a_site_with_none_is_named():
    worst, spread, unscored = sentences(scoring("regression", "mae", [1.0, None, 5.0, 3.0]))
    assert "“south”: 5.00" in worst
    assert "from 1.00 to 5.00, with a median of 3.00 and a standard deviation of 1.63" in spread
    assert unscored.endswith("may fare worse: “north”.")


@pytest.mark.parametrize(
    ("value", "place"), [(0.6, "in the worst band"), (0.65, "between those bands"), (1.0, "in the best band")]
)
def test_a_real_site_places_itself_against_the_bands(value, place):
    record = at_north(scoring("binary", "accuracy", [value] * 4), Spread("accuracy", (0.6, 0.65), (0.95, 1.0)))
    assert fairness(record).worst is None
    assert "Accuracy is from 60.0% to 65.0% at the worst site" in words(record)
    assert place in sentences(record)[1]


def test_the_highest_band_of_errors_is_the_worst():
    record = at_north(scoring("regression", "mae", [9.0] * 4), Spread("mae", (1.0, 1.2), (8.0, None)))
    assert document(record)["fairness"]["worst_band"] == [8.0, None]
    assert "8.00 or more at the worst site" in sentences(record)[0]
    assert "in the worst band" in sentences(record)[1]


def test_with_no_figures_the_report_says_why():
    assert "as there are no test rows" in words(record_of("untested"))
    assert "each keeps its own scores" in words(at_north(record_of("binary"), None))


@pytest.mark.parametrize(
    ("federation", "aggregation", "expected"),
    [
        ({}, "masked", "Synchronous"),
        ({"schedule": "semi-sync", "lambda_": 0.5}, "masked", "λ = 0.5"),
        ({"schedule": "async"}, "masked", "at least 3 updates are ready"),
        ({"schedule": "async"}, "none", "with each update"),
        ({"schedule": "async", "weighting": "recency"}, "none", "FedRec"),
        ({"schedule": "async", "weighting": "staleness"}, "none", "FedAsync"),
        ({"step_correction": True}, "masked", "FedNova"),
        ({"fairness": 2.0}, "masked", "q = 2"),
        ({"update_bits": 8}, "masked", "8 bits"),
    ],
)
def test_the_method_is_put_in_words(federation, aggregation, expected):
    record = costing(UNTIMED)
    settings = replace(record.settings, federation=Federation(**federation), security=Security(aggregation=aggregation))
    assert expected in " ".join(policy(replace(record, settings=settings)).values())
    assert policy(replace(record, settings=settings, algorithm="newton")) == {}
