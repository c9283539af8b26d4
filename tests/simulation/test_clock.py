"""The virtual clock and the accounts, against cases worked by hand."""

import importlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hanse
from tests.network.federation import write_study
from tests.support import cohort, run, weights_file

TABLE = cohort(400)
TRAINING = {"algorithm": "fedavg", "rounds": 3, "local_steps": 10}


def timed(federation=None, training=None, **clock):
    return run(
        TABLE, training=training or TRAINING, federation=federation or {}, simulation={"baselines": False, **clock}
    )


def ends(result):
    return [done["seconds"] for done in result.rounds]


def test_time_and_energy_of_synchronous_rounds():
    result = timed(batch_seconds=[0.1, 1], watts=[200, 100], idle_watts=10)
    assert ends(result) == [10, 20, 30]
    expected = {"iterations": 120, "updates": 12, "messages": 48, "parallel_seconds": 30, "busy_seconds": 66}
    expected |= {"idle_seconds": 54, "busy_joules": 2 * 3 * 200 + 2 * 30 * 100, "idle_joules": 540}
    assert {key: result.costs[key] for key in expected} == pytest.approx(expected)
    assert result.sites["s0"]["cost"]["idle_seconds"] == pytest.approx(27)
    assert result.record.costs.timeline["s0"] == [(0, 1), (10, 11), (20, 21)]


def test_without_a_clock_no_time_is_made_up():
    costs = timed({"schedule": "async"}).costs
    assert costs["iterations"] == 120 and costs["parallel_seconds"] is costs["busy_joules"] is None


def test_latency_and_bandwidth():
    result = timed(batch_seconds=1, latency_seconds=0.25, megabits_per_second=0.001)
    site = result.sites["s0"]["cost"]
    assert ends(result)[-1] == pytest.approx(
        30 + site["messages"] * 0.25 + (site["bytes_up"] + site["bytes_down"]) / 125
    )


@pytest.mark.parametrize("schedule", ["sync", "async"])
def test_a_deadline_does_not_pass_while_messages_travel(schedule):
    assert not timed({"schedule": schedule, "deadline": 1}, batch_seconds=1, latency_seconds=2).rounds[-1]["missing"]


def test_an_outage_holds_a_round_up():
    result = timed(batch_seconds=1, outages=[{"sites": ["s2"], "start": 14, "end": 114}])
    assert ends(result) == [10, 120, 130] and result.sites["s2"]["cost"]["busy_seconds"] == 30
    assert result.record.costs.timeline["s2"][1:3] == [(10, 14), (114, 120)]


def test_a_site_that_is_out_for_longer_than_the_deadline_is_missed_and_comes_back():
    outages = [{"sites": ["s2"], "start": 14, "end": 51}]
    result = timed({"deadline": 20}, {**TRAINING, "rounds": 6}, batch_seconds=1, outages=outages)
    # Round 3 does not wait for it again. It ends round 2's work at 57, in time to be heard in round 4.
    assert ends(result) == [10, 40, 50, 67, 77, 87]
    assert [list(done["missing"]) for done in result.rounds] == [[], ["s2"], ["s2"], [], [], []]


def test_async_goes_on_through_an_outage():
    outages = [{"sites": ["s2"], "start": 14, "end": 1000}]
    result = timed({"schedule": "async", "deadline": 35}, {**TRAINING, "rounds": 4}, batch_seconds=1, outages=outages)
    assert ends(result) == [10, 50, 60, 70] and result.sites["s0"]["cost"]["idle_seconds"] == 0
    assert [list(done["missing"]) for done in result.rounds] == [[], ["s2"], ["s2"], ["s2"]]


@settings(max_examples=25)
@given(seed=st.integers(0, 10_000), schedule=st.sampled_from(["sync", "semi-sync", "async"]))
def test_any_cluster_replays_exactly_and_its_accounts_add_up(seed, schedule):
    rng = np.random.default_rng(seed)
    spells = [
        {"sites": [f"s{rng.integers(4)}"], "start": start, "end": start + rng.uniform(1, 60)}
        for start in rng.uniform(0, 60, 5).tolist()
    ]
    clock = {
        "batch_seconds": rng.uniform(0.2, 2, 4).tolist(),
        "latency_seconds": rng.uniform(0, 1, 2).tolist(),
        "megabits_per_second": 0.01,
        "outages": spells[:3],
        "slowdowns": [{**spell, "factor": 3} for spell in spells[3:]],
    }
    one, other = (timed({"schedule": schedule, "deadline": 15}, **clock) for _ in range(2))
    assert (one.rounds, one.costs, weights_file(one.model)) == (other.rounds, other.costs, weights_file(other.model))
    assert one.costs["busy_seconds"] + one.costs["idle_seconds"] == pytest.approx(4 * one.costs["parallel_seconds"])
    for name, spans in one.record.costs.timeline.items():
        assert sum(end - start for start, end in spans) == pytest.approx(one.sites[name]["cost"]["busy_seconds"])
        for outage in (outage for outage in spells[:3] if outage["sites"] == [name]):
            assert all(end <= outage["start"] + 1e-6 or start >= outage["end"] - 1e-6 for start, end in spans)


@pytest.mark.parametrize(
    "federation",
    [
        "schedule = 'semi-sync'\nupdate_bits = 8",
        "schedule = 'async'\nupdate_bits = 8\nweighting = 'recency'",
        "weighting = 'learned'",
        "weighting = 'learned'\nschedule = 'async'",
        "weighting = 'validation'\n[security]\nevaluation = 'plain'",
        "weighting = 'validation'\nschedule = 'async'\n[security]\nevaluation = 'plain'",
    ],
    ids=["semi-sync", "async", "learned", "learned async", "validation", "validation async"],
)
@pytest.mark.parametrize("saves", [1, 2, 3, 4])
def test_an_interrupted_run_ends_with_the_same_model_and_accounts(federation, saves, tmp_path, monkeypatch):
    tables = "[model]\nname = 'mlp'\n[training]\nrounds = 4\n[simulation]\nbaselines = false\n"
    study = write_study(
        tmp_path, f"{tables}batch_seconds = [1, 1.4, 2, 9, 1.1]\n[federation]\n{federation}", cohort(sites=5)
    )
    whole, resume, saved = hanse.simulate(study), importlib.import_module("hanse.simulation.resume"), []
    save = resume.save_frame

    def save_and_stop(*arguments):
        saved.append(save(*arguments))
        if len(saved) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(resume, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(resume, "MOST_SHARE_OF_TIME", np.inf)
    monkeypatch.setattr(resume, "save_frame", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        hanse.simulate(study, tmp_path / "run")
    resumed = hanse.simulate(study, tmp_path / "run")
    assert "interrupted" in resumed.notes[-1] and weights_file(resumed.model) == weights_file(whole.model)
    assert resumed.rounds == whole.rounds and resumed.record.costs == whole.record.costs
