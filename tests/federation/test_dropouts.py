"""Sites that fail at each point of a masked sum, with a coordinator that keeps all it ever receives."""

import copy
from collections import deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import hanse
from hanse.data.schema import Number
from hanse.errors import HanseError, ProtocolError
from hanse.federation.coordinator import coordinate
from hanse.federation.evaluation import MetricTotals, ShareScores
from hanse.federation.exact_fit import Loss
from hanse.federation.gradient.commit import Commit, TrainAlone
from hanse.federation.gradient.train import Train
from hanse.federation.gradient.updates import forms_of
from hanse.federation.messages import SumRequest, Unlock
from hanse.federation.remote import Past, RemoteSites
from hanse.federation.requests import Call, Collect, Pin, RoundDone, Snapshot, Step
from hanse.federation.site import Site
from hanse.federation.survey.indicators import Indicator, PairsApart
from hanse.federation.survey.labels import CountLabels
from hanse.federation.survey.numbers import Totals
from hanse.federation.survey.target import KeepClasses
from hanse.learning.gradient.trainer import Trainer
from hanse.secure.interface import Collector
from tests.support import cohort, plan_and_sites, run, spoil_changes, study, surveyed

TABLE = cohort(300, sites=5)
TRAINING = {"algorithm": "scaffold", "rounds": 3, "local_steps": 2, "learning_rate": 0.1}


class Crash(Exception):  # noqa: N818
    pass


class Faulty:
    """A driver in which `fault(site, stage, round)` may make a site silent or restart it, or crash the coordinator."""

    def __init__(self, fault, monkeypatch, table=TABLE, **tables):
        self.study = study(table, **{"training": TRAINING, **tables})
        self.plan, self.sites = plan_and_sites(self.study)
        self.fault, self.past, self.steps = fault, Past(), []
        self.opened, self.unlocked, self.attempts, self.rounds = [], set(), {}, {}
        self._round, open_sum = None, Collector.open

        def recorded(collector, unlock):
            self.opened.append((self._round, sorted(collector.received)))
            return open_sum(collector, unlock)

        monkeypatch.setattr(Collector, "open", recorded)

    def outcome(self):
        while True:
            self.past = Past(self.past.starts + 1, deque(self.steps), self._snapshot(), self.past.pin)
            self.remote = RemoteSites(list(self.sites), self.plan.scheme, self.past, may_drop_out=True)
            program, reply = coordinate(self.plan, self.remote), None
            try:
                while True:
                    reply = self._carry_out(program.send(reply))
            except Crash:
                continue
            except StopIteration as finished:
                return finished.value

    def _snapshot(self):
        return copy.deepcopy(getattr(self, "snapshot", None))

    def _carry_out(self, request):
        if self.fault("coordinator", type(request).__name__, self._round) == "restart":
            raise Crash
        match request:
            case Call(message, names, enough):
                self._round = self._round if isinstance(message, Unlock) else getattr(message, "round", None)
                stage = "unlock" if isinstance(message, Unlock) else "ask"
                self.unlocked |= {message.number} if isinstance(message, Unlock) else set()
                return self._from_each(names, stage, enough, lambda name: self.sites[name].reply(message))
            case Collect(asked, collector, enough):
                self.attempts[asked.number] = self._round, sorted(asked.offers), asked.locked

                def send(name):
                    for index, block in enumerate(self.sites[name].contribute(asked)):
                        collector.add(name, index, block)

                return self._from_each(asked.offers, "send", enough, send)
            case Step():
                self.steps.append(request)
            case Snapshot():
                self.snapshot = copy.deepcopy(request)
            case Pin():
                self.past.pin = request
            case RoundDone():
                self.rounds[request.number] = request
        return None

    def _from_each(self, names, stage, enough, act):
        replies, late = {}, []
        for name in names:
            fault = self.fault(name, stage, self._round)
            if fault == "restart":
                self._restart(name)
            try:
                replies[name] = act(name)
            except HanseError as error:
                replies[name] = error
            late += [name] if fault == "late" else []
        # A late reply counts only if the coordinator had to go on waiting.
        for name in late if enough is not None else []:
            if len(replies) > enough:
                del replies[name]
        return replies

    def _restart(self, name):
        old, fresh = self.sites[name], plan_and_sites(self.study)[1][name].holdings
        self.sites[name] = site = Site(fresh, self.plan.scheme, list(self.sites))
        site.pin, fresh.carried = old.pin, old.holdings.carried
        for notice in self.remote.standing:
            site.reply(notice)

    def check_nothing_is_exposed(self):
        """Also if every late message were kept: an attempt can be opened if it has no lock, or keys were asked for."""
        openable = [(r, sites) for n, (r, sites, locked) in self.attempts.items() if not locked or n in self.unlocked]
        for number, sites in [*openable, *self.opened]:
            assert len(sites) >= 3
            assert all(other == sites for r, other in openable if r == number)


def at(**faults):
    """By site: the stage and the round in which it is late."""
    return lambda site, stage, number: "late" if faults.get(site) == (stage, number) else None


def weights_of(outcome):
    return np.concatenate([weight.ravel() for weight in outcome.fit.weights.values()])


@pytest.mark.parametrize("stage", ["ask", "send"])
def test_a_site_that_drops_out_is_named_left_out_and_comes_back(stage, monkeypatch):
    faulty = Faulty(at(s1=(stage, 2)), monkeypatch)
    outcome = faulty.outcome()
    faulty.check_nothing_is_exposed()
    assert [list(done.missing) for done in faulty.rounds.values()] == [[], ["s1"], []]
    assert [bool(done.scores) for done in faulty.rounds.values()] == [True, False, True]
    assert outcome.fit.notes == ["Site s1 was left out of 1 round. It did not answer before the deadline."]


def test_the_round_without_a_site_is_the_mean_of_the_others(monkeypatch):
    trained, train = [], Trainer.train

    def recorded(trainer, job):
        done = train(trainer, job)
        trained.append((len(job.rows), done.change["weight"].copy()))
        return done

    monkeypatch.setattr(Trainer, "train", recorded)
    outcome = Faulty(at(s0=("send", 1)), monkeypatch, training={**TRAINING, "rounds": 1}).outcome()
    rows, changes = zip(*trained[1:5], strict=True)
    np.testing.assert_allclose(outcome.fit.weights["weight"], np.average(changes, 0, rows), rtol=1e-5)
    assert "s0" not in outcome.fit.shares and sum(outcome.fit.shares.values()) == pytest.approx(1)


def test_a_site_that_falls_silent_after_sending_still_counts(monkeypatch):
    expected = weights_of(Faulty(at(), monkeypatch).outcome())
    faulty = Faulty(at(s3=("unlock", 2)), monkeypatch)
    assert np.array_equal(weights_of(faulty.outcome()), expected) and not faulty.rounds[2].missing


def test_no_round_goes_on_below_the_quorum(monkeypatch):
    faulty = Faulty(at(**dict.fromkeys(["s0", "s1", "s2"], ("ask", 1))), monkeypatch, federation={"quorum": 4})
    faulty.outcome()
    assert min(len(sites) for _, sites in faulty.opened) == 4


def test_no_round_goes_on_when_dropouts_leave_one_site_to_outweigh_the_rest(monkeypatch):
    table = TABLE.assign(site=np.repeat(["s0", "s1", "s2", "s3"], [140, 140, 10, 10]))
    faulty = Faulty(at(s1=("ask", 1), s2=("ask", 2)), monkeypatch, table)
    asked = []
    fault, faulty.fault = (
        faulty.fault,
        lambda *where: None if where in asked else (asked.append(where), fault(*where))[1],
    )
    faulty.outcome()
    assert [list(done.missing) for done in faulty.rounds.values()] == [[], ["s2"], []]


def test_one_sites_wild_test_row_costs_the_metrics_but_not_the_model():
    table = TABLE.assign(age=TABLE.age.mask(TABLE.index == 0, 1e60))
    result = run(table, model={"name": "mlp"}, training={"rounds": 2}, simulation={})
    assert result.metrics["auc"] is None and f"site {table.site[0]}" in result.remarks["auc"]
    assert len(result.rounds) == 2 and np.isfinite(result.model.predict(TABLE)["probability_1"]).all()


def test_metrics_are_withheld_rather_than_summed_without_a_site(monkeypatch):
    faulty = Faulty(lambda site, stage, number: "late" if site == "s4" else None, monkeypatch)
    outcome = faulty.outcome()
    assert {len(sites) for number, sites in faulty.opened if number is None} == {5}
    assert outcome.scores["auc"].value is None and "'s4'" in outcome.scores["auc"].remark


@settings(max_examples=15)
@given(seed=st.integers(0, 10_000), exact=st.booleans())
def test_any_restarts_end_with_the_same_model(seed, exact):
    rng, tables = np.random.default_rng(seed), {"training": {} if exact else TRAINING}
    with pytest.MonkeyPatch.context() as patch:
        expected = weights_of(Faulty(at(), patch, **tables).outcome())
        faulty = Faulty(lambda *_: "restart" if rng.random() < 0.03 else None, patch, **tables)
        assert np.array_equal(weights_of(faulty.outcome()), expected)


@settings(max_examples=30)
@given(seed=st.integers(0, 10_000))
def test_no_mix_of_late_sites_and_restarts_opens_two_sums_of_one_round(seed):
    rng = np.random.default_rng(seed)

    def fault(site, stage, number):
        return number and rng.choice(["late", "restart", None], p=[0.15, 0.05, 0.8])

    with pytest.MonkeyPatch.context() as patch:
        faulty = Faulty(fault, patch)
        assert faulty.outcome().fit.rounds == 3
        faulty.check_nothing_is_exposed()


@pytest.mark.parametrize("aggregation", ["masked", "none"])
@pytest.mark.parametrize("spoil", [lambda change: change * np.nan, lambda change: change[:, 1:]], ids=["nan", "shape"])
def test_a_site_with_a_bad_update_is_named_and_left_out(aggregation, spoil, monkeypatch):
    spoil_changes(monkeypatch, np.sum((TABLE.site == "s2") & (TABLE.fold == "train")), spoil)
    spoilt_study = study(TABLE, training={"algorithm": "fedavg", "rounds": 5}, security={"aggregation": aggregation})
    result = hanse.simulate(spoilt_study, batched=False)
    assert result.notes[-1].startswith("Site s2 was left out of 5 rounds. 'change of weight'")
    assert result.sites["s2"]["weight"] == 0 and result.metrics["auc"] > 0.6


def ready(sites, question):
    return {name: site.reply(question).offer for name, site in sites.items()}


def test_a_site_refuses_sums_over_the_wrong_sites():
    sites, schema = surveyed(study(TABLE, training={"algorithm": "fedavg"}))
    weights = {"weight": np.zeros((1, 4), np.float32), "bias": np.zeros(1, np.float32)}
    site, offers = sites["s0"], ready(sites, MetricTotals(weights, "test", schema.target))
    four, three, two = (dict(list(offers.items())[:count]) for count in (4, 3, 2))
    with pytest.raises(ProtocolError, match="must cover all"):
        site.contribute(SumRequest(1000, four, {}))

    ready(sites, Train(1, weights, dict.fromkeys(sites, 0.2), dict.fromkeys(sites, 20)))
    with pytest.raises(ProtocolError, match="at least 3 sites"):
        site.contribute(SumRequest(1001, two, {}, True))
    site.contribute(SumRequest(1002, four, {}, True))
    site.reply(Unlock(1002))
    with pytest.raises(ProtocolError, match="already summed over other sites"):
        site.contribute(SumRequest(1003, three, {}, True))


def test_a_site_refuses_what_the_study_does_not_imply():
    table = TABLE.assign(patient_id=TABLE.index)
    _, fresh = plan_and_sites(study(table, data={"features": None, "ignore": ["income"]}))
    for question in (Totals(["income"]), Totals(["fold"]), CountLabels({"patient_id": ["7"]}), Loss(np.zeros((1, 5)))):
        with pytest.raises(hanse.HanseError, match=r"does not use|identifiers|before the features"):
            fresh["s0"].reply(question)
    age = Indicator(Number("age", 90.0, 0.0, 1.0))
    for message in (KeepClasses(["1"]), PairsApart([age, age])):
        with pytest.raises(ProtocolError):
            fresh["s0"].reply(message)
    assert fresh["s0"].reply(Totals(["age"]))
    with pytest.raises(ProtocolError, match="before any rows are summed"):
        fresh["s0"].reply(KeepClasses(["0", "1"]))

    sites, schema = surveyed(study(TABLE, training={"algorithm": "fedavg", "rounds": 2}))
    weights = {"weight": np.zeros((1, 4), np.float32), "bias": np.zeros(1, np.float32)}
    train = Train(2, weights, {"s0": 0.2}, {"s0": 20})
    assert sites["s0"].reply(train)
    for message in (
        replace(train, round=3),
        replace(train, control=weights),
        replace(train, steps={"s0": 1}),
        replace(train, fairness=5.0),
        replace(train, common_reach=1.0),
        replace(train, bits={"weight": 8}),
        TrainAlone(0, 1, weights),
        Commit(1, {"s0": 0}, {"s0": 0.2}, {}, forms_of(weights), {}, True),
        replace(train, weights={**weights, "bias": np.zeros(2, np.float32)}),
        MetricTotals(weights, "train", schema.target),
        ShareScores(weights),
        Loss(np.zeros((1, 5))),
        Totals(["age"]),
    ):
        with pytest.raises(ProtocolError):
            sites["s0"].reply(message)
