"""Corruption, the weightings that withstand it, and rules against liars."""

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, balanced_accuracy_score, recall_score

import hanse
from hanse.data.rows import Rows
from hanse.data.schema import Target
from hanse.data.subjects import Subjects
from hanse.errors import InputError, ProtocolError
from hanse.federation.gradient import reviews, singly
from hanse.federation.gradient.parcels import pack, unpack
from hanse.federation.gradient.showing import Shown, TrainAndShow
from hanse.federation.gradient.train import Train
from hanse.learning.gradient import robust
from hanse.learning.gradient.trainer import Trainer
from hanse.learning.weighting import commit_rule, scores
from hanse.learning.weighting.floors import effective_sites, spread_out
from hanse.learning.weighting.trust import Trust
from hanse.plan.plan import Plan
from hanse.simulation.engine import load_holdings
from hanse.study.settings import Federation
from tests.federation.test_dropouts import Faulty
from tests.federation.test_unequal_sites import descend, logistic_sites
from tests.support import cohort, run, spoil_changes, study, surveyed, watch

LEARNED = {"federation": {"weighting": "learned"}}
PLAIN = {"evaluation": "plain"}
TABLE = cohort(3000, sites=6)


def corrupting(*sites, **how):
    return {"baselines": False, "corruption": [{"sites": list(sites), **how}]}


def cohorts(own_study):
    return {site.name: site.cohort for site in load_holdings(Plan(own_study), lambda _: None)}


def digits(simulation=None, training=None, seed=0, **tables):
    """With noisy copies, so that each of eight sites has some hundreds of rows."""
    (inputs, labels), rng = load_digits(return_X_y=True), np.random.default_rng(0)
    train, test = np.split(rng.permutation(len(labels)), [1300])
    train = np.tile(train, 4)
    noisy = (inputs[train] / 8 - 0.6 + rng.normal(0, 0.3, (len(train), 64))).astype(np.float32)
    files = {"file": (noisy, labels[train]), "test_file": ((inputs[test] / 8 - 0.6).astype(np.float32), labels[test])}
    return hanse.simulate(
        hanse.Study(
            seed=seed,
            data={"task": "classification"},
            simulation={**files, "sites": 8, "baselines": False, **(simulation or {})},
            model={"name": "mlp", "hidden": [32]},
            training={"rounds": 12, **(training or {})},
            **tables,
        )
    )


def first(count):
    return [f"site-{number + 1}" for number in range(count)]


@pytest.mark.parametrize(
    "column, how, spoil",
    [
        ("sick", {"mode": "flip-labels"}, lambda values: 1 - values),
        ("sick", {"mode": "flip-labels", "from": 0, "to": 1}, np.ones_like),
        ("smoker", {"mode": "swap-codes", "column": "Smoker"}, lambda values: 1 - values),
        ("age", {"mode": "wrong-unit", "column": "age", "factor": 12}, lambda values: 12 * values),
    ],
)
def test_corruption_spoils_one_sites_training_and_validation_rows_only(column, how, spoil):
    clean, spoilt = (cohorts(study(TABLE, simulation=own, **LEARNED)) for own in ({}, corrupting("S1", **how)))
    for name, part in ((name, part) for name in clean for part in ("train", "validation", "test")):
        before, after = (own[name][part].column(column).numbers() for own in (clean, spoilt))
        assert len(before) and np.array_equal(after, spoil(before) if name == "s1" and part != "test" else before)


def test_codes_are_swapped_in_a_share_of_the_rows():
    how = {"mode": "swap-codes", "column": "stage", "from": "i", "to": "III", "share": 0.5}
    before, after = (cohorts(study(TABLE, simulation=own))["s1"].train for own in ({}, corrupting("s1", **how)))
    pairs = list(
        zip(
            *(
                np.array(own.column("stage").labels().keys)[own.column("stage").labels().codes]
                for own in (before, after)
            ),
            strict=True,
        )
    )
    assert set(pairs) == {("i", "i"), ("i", "iii"), ("ii", "ii"), ("iii", "i"), ("iii", "iii")}
    assert np.mean([old != new for old, new in pairs]) == pytest.approx(1 / 3, abs=0.06)


@pytest.mark.parametrize("target", ["grade", "pressure"])
def test_shuffled_labels_are_uniform_and_say_nothing(target):
    before, after = (
        cohorts(study(TABLE, target, simulation=own))["s0"].train.column(target)
        for own in ({}, corrupting("s0", mode="shuffle-labels"))
    )
    if target == "grade":
        assert scipy.stats.chisquare(np.bincount(after.labels().codes)).pvalue > 0.01
        assert np.mean(before.labels().codes == after.labels().codes) == pytest.approx(1 / 3, abs=0.07)
    else:
        low, high = before.numbers().min(), before.numbers().max()
        assert scipy.stats.kstest(after.numbers(), "uniform", (low, high - low)).pvalue > 0.01
        assert abs(np.corrcoef(before.numbers(), after.numbers())[0, 1]) < 0.15


@pytest.mark.parametrize("as_dataset", [False, True])
def test_images_are_mirrored_left_to_right(as_dataset):
    images, labels = np.random.default_rng(0).normal(size=(30, 1, 4, 5)).astype(np.float32), np.arange(30) % 2
    source = list(zip(images, labels, strict=True)) if as_dataset else (images, labels)
    source = torch.utils.data.Subset(source, range(30)) if as_dataset else source
    tables = {"sites": dict.fromkeys("abc", source), "model": {"name": "mlp"}}
    clean, spoilt = (
        cohorts(hanse.Study(simulation=own, **tables))["a"] for own in ({}, corrupting("a", mode="flip-image"))
    )
    assert np.array_equal(spoilt.train.tensors[:], clean.train.tensors[:][..., ::-1])
    assert np.array_equal(spoilt.test.tensors[:], clean.test.tensors[:])


def test_validation_rows_are_stratified():
    for own in cohorts(study(TABLE, "grade", federation={"weighting": "validation"}, security=PLAIN)).values():
        train, held = (np.bincount(part.column("grade").labels().codes) for part in (own.train, own.validation))
        assert np.abs(held - 0.05 * (train + held)).max() < 1.5


@pytest.mark.parametrize("count, dead, expected", [(10, 1, 0.501), (10, 7, 0.0079), (100, 1, 0.933)])
def test_the_geometric_mean_has_the_published_values(count, dead, expected):
    hits = np.array([0] * dead + [9] * (count - dead) + [0])
    assert scores.score_of("geometric-mean", np.array([hits, [9] * count + [0]])) == pytest.approx(expected, rel=0.01)


def test_scores_from_summed_counts_equal_those_on_the_pooled_rows():
    rng = np.random.default_rng(0)
    labels, outputs, values = rng.integers(3, size=90), rng.normal(size=(90, 3)), rng.normal(size=90)
    guesses, classes, numbers = outputs.argmax(1), Target("y", "classification", list("abc")), Target("y", "regression")
    expected = {
        "micro-accuracy": (classes, labels, accuracy_score(labels, guesses)),
        "macro-accuracy": (classes, labels, balanced_accuracy_score(labels, guesses)),
        "geometric-mean": (classes, labels, scipy.stats.gmean(recall_score(labels, guesses, average=None))),
        "inverse-mse": (numbers, values, 1 / np.mean((outputs[:, 0] - values) ** 2)),
        "inverse-mae": (numbers, values, 1 / np.mean(np.abs(outputs[:, 0] - values))),
    }
    for score, (target, truth, value) in expected.items():
        for own_outputs, wanted in ((outputs, value), (outputs * np.nan, 0)):
            parts = [
                scores.counts(
                    score, target, [0, 1, 2], own_outputs[rows], Rows(outputs[rows], truth[rows], Subjects(len(rows)))
                )
                for rows in np.split(np.arange(90), [10, 50])
            ]
            assert scores.score_of(score, sum(parts)) == pytest.approx(wanted)


def test_a_round_of_validation_weighting_worked_by_hand():
    module = torch.nn.Linear(3, 1, bias=False).double()
    torch.nn.init.zeros_(module.weight)
    dvw = hanse.Study(
        sites=logistic_sites([100, 200, 300, 150]),
        data={"test_fraction": 0, "validation_fraction": 0.2},
        model=module,
        training={"rounds": 1, "batch_size": 1000, "learning_rate": 0.3, "local_steps": 5},
        simulation={"baselines": False},
        federation={"weighting": "validation", "score": "micro-accuracy"},
        security=PLAIN,
    )
    train, held = (
        [(own[part].tensors[:], own[part].column("target").numbers()) for own in cohorts(dvw).values()]
        for part in ("train", "validation")
    )
    models, (inputs, labels) = (
        [descend(np.zeros(3), own, 5) for own in train],
        map(np.concatenate, zip(*held, strict=True)),
    )
    expected = np.average(models, 0, [np.mean((inputs @ model > 0) == labels) for model in models])
    np.testing.assert_allclose(hanse.simulate(dvw).model.module.weight.detach()[0], expected, rtol=1e-9)


@pytest.mark.parametrize(
    "federation, training, aggregation",
    [
        ({}, {}, "masked"),
        ({"evaluators": 3, "update_bits": 8}, {"algorithm": "scaffold"}, "masked"),
        ({"schedule": "semi-sync", "lambda": 1}, {}, "masked"),
        ({"schedule": "async"}, {"rounds": 4}, "masked"),
        ({"schedule": "async"}, {"rounds": 4, "local_epochs": 2}, "none"),
    ],
    ids=str,
)
def test_validation_weighting_discounts_corrupted_sites_on_every_schedule(federation, training, aggregation):
    simulation = {**corrupting(*first(3), mode="flip-labels", to=2, **{"from": 0}), "batch_seconds": [1, 2.1]}
    security, training = {**PLAIN, "aggregation": aggregation}, {"rounds": 6, "learning_rate": 0.3, **training}
    result = digits(simulation, training, federation={"weighting": "validation", **federation}, security=security)
    weights = [site["weight"] for site in result.sites.values()]
    assert max(weights[:3]) < min(weights[3:]) and result.metrics["accuracy"] > 0.9, weights
    assert set(result.record.suspects) == set(first(3))


@pytest.mark.parametrize("schedule", ["sync", "async"])
def test_a_model_that_scores_zero_earns_no_weight(schedule, monkeypatch):
    train, rows = (
        Trainer.train,
        len(cohorts(study(TABLE, federation={"weighting": "validation"}, security=PLAIN))["s2"].train),
    )

    def broken(trainer, job, *others):
        done = train(trainer, job, *others)
        done.change["weight"] += np.nan if len(job.rows) == rows else 0
        return done

    monkeypatch.setattr(Trainer, "train", broken)
    result = run(
        TABLE, training={"rounds": 2}, federation={"weighting": "validation", "schedule": schedule}, security=PLAIN
    )
    assert (
        result.sites["s2"]["weight"] == 0 and "zero, or undefined" in result.notes[-1] and result.metrics["auc"] > 0.65
    )


def test_the_commit_rule():
    misses = commit_rule.Misses(1.0, 0.03, 1)
    # Smoothed, the loss goes 0.9, 0.88, 0.74 and 0.745.
    assert [misses.goes_on(loss) for loss in (0.8, 0.86, 0.6, 0.75)] == [True, True, True, False]
    cycles = [(1, 999)] * 2 + [(4, 100)] * 11 + [(4, 700)] * 9
    assert commit_rule.most_epochs(cycles[:-1]) == commit_rule.MOST_EPOCHS
    assert commit_rule.most_epochs([*cycles, (8, 160)]) == 5


def test_a_site_commits_sooner_when_its_validation_loss_stops_falling():
    simulation = {**corrupting("site-1", mode="shuffle-labels"), "batch_seconds": 1}
    federation = {"weighting": "validation", "schedule": "async"}
    costs = [
        own["cost"]
        for own in digits(
            simulation, {"rounds": 1}, federation=federation, security={**PLAIN, "aggregation": "none"}
        ).sites.values()
    ]
    assert costs[0]["updates"] > 2 * min(cost["updates"] for cost in costs)


def test_the_coordinator_cannot_read_the_models_that_it_carries(monkeypatch):
    changes, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *given: changes.append(done := train(*given)) or done)
    _, traffic = watch(
        study(TABLE, training={"rounds": 1}, federation={"weighting": "validation"}, security=PLAIN), monkeypatch
    )
    shown = [reply for _, _, reply in traffic.replies if isinstance(reply, Shown)]
    carried = b"".join(
        [own.parcel.body.tobytes() for own in shown] + [block for *_, blocks in traffic.blocks for block in blocks]
    )
    assert len(shown) == len(changes) == 6 and not any(own.change for own in shown)
    assert not any(value.tobytes() in carried for done in changes for value in done.change["weight"].ravel())


def test_a_parcel_opens_only_for_its_recipient_sender_and_turn():
    one, other, third, *_ = (site.holdings for site in surveyed(study(TABLE, **LEARNED))[0].values())
    model = {"weight": np.arange(3, dtype=np.float32), "count": np.array(7)}
    parcel = pack(one, model, [other.name], 5)
    assert unpack(other, one.name, parcel, model, 5)["weight"].tolist() == [0, 1, 2]
    for site, sender, turn in ((third, one, 5), (other, third, 5), (other, one, 6)):
        assert unpack(site, sender.name, parcel, model, turn) is None


def test_a_site_shows_its_model_or_its_validation_rows_only_as_the_study_says():
    weights = {"weight": np.zeros((1, 4), np.float32), "bias": np.zeros(1, np.float32)}
    train, tables = Train(1, weights, {"s0": 0.2}, {"s0": 3}), {"training": {"algorithm": "fedavg", "local_steps": 3}}
    plain, schema = surveyed(study(TABLE, **tables))
    dvw, _ = surveyed(study(TABLE, federation={"weighting": "validation"}, security=PLAIN, **tables))
    assert dvw["s0"].reply(TrainAndShow(train, 1, ["s1"])).parcel
    for sites, message in (
        (plain, TrainAndShow(train, 1, None)),
        (plain, TrainAndShow(train, 1, ["s1"])),
        (plain, reviews.Align(1, weights, weights, [])),
        (plain, reviews.Yardstick(schema.target, None, weights, [0, 1])),
        (dvw, TrainAndShow(train, 1, None)),
        (dvw, reviews.Yardstick(schema.target, ["s0", "s1"], weights, [0, 1])),
        (dvw, reviews.Yardstick(schema.target, ["s0", "nobody", "no one"], weights, [0, 1])),
    ):
        with pytest.raises(ProtocolError):
            sites["s0"].reply(message)


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize(
    "how", [{"mode": "shuffle-labels"}, {"mode": "flip-labels", "from": 0, "to": 2}], ids=["shuffled", "flipped"]
)
def test_learned_weights_drop_and_name_corrupted_sites_even_a_majority(how, count):
    clean, learned = digits(), digits(corrupting(*first(count), **how), **LEARNED)
    assert set(learned.record.suspects) == set(first(count))
    assert sum(learned.sites[name]["weight"] for name in first(count)) < 1e-4
    assert learned.metrics["accuracy"] > clean.metrics["accuracy"] - 0.015
    if "to" in how:
        assert {own.classes for own in learned.record.suspects.values()} == {("2", "0")}


@pytest.mark.parametrize("split", [{}, {"sizes": "power-law"}, {"classes_per_site": 3}, {"dirichlet": 0.3}], ids=str)
def test_on_clean_data_learned_weights_end_as_the_sizes(split):
    plain, learned = digits(split), digits(split, **LEARNED)
    assert not learned.record.suspects and learned.metrics["accuracy"] > plain.metrics["accuracy"] - 0.01
    assert [own["weight"] for own in learned.sites.values()] == pytest.approx(
        [own["weight"] for own in plain.sites.values()]
    )


@pytest.mark.parametrize(
    "federation", [{"schedule": "semi-sync"}, {"schedule": "async"}, {"sites_per_round": 5}], ids=str
)
def test_learned_weights_on_other_schedules(federation):
    simulation = {**corrupting(*first(3), mode="shuffle-labels"), "batch_seconds": [1, 2.1]}
    result = digits(simulation, federation={"weighting": "learned", **federation})
    assert set(result.record.suspects) == set(first(3)) and result.metrics["accuracy"] > 0.92


@pytest.mark.parametrize(
    "target, data, how, kind, metric",
    [
        ("sick", {}, {"mode": "flip-labels"}, "labels", "loss"),
        ("pressure", {}, {"mode": "shuffle-labels"}, "slope", "rmse"),
        ("pressure", {}, {"mode": "wrong-unit", "factor": 7.5}, "level", "rmse"),
        ("visits", {"task": "count"}, {"mode": "wrong-unit", "factor": 12}, "level", "loss"),
        ("days", {"event": "died"}, {"mode": "shuffle-labels"}, "order", "loss"),
    ],
)
def test_learned_weights_on_a_linear_model_recover_the_exact_fit_on_clean_rows(target, data, how, kind, metric):
    exact, learned = run(TABLE, target, data), run(TABLE, target, data, simulation=corrupting("s1", **how), **LEARNED)
    assert {name: own.kind for name, own in learned.record.suspects.items()} == {"s1": kind}
    assert learned.metrics[metric] == pytest.approx(exact.metrics[metric], rel=0.015)


@pytest.mark.parametrize("target, data", [("sick", {}), ("grade", {}), ("pressure", {}), ("days", {"event": "died"})])
@pytest.mark.parametrize("weighting", ["learned", "validation"])
def test_either_weighting_just_works_on_a_linear_model_and_blames_no_cohort(target, data, weighting):
    table, security = cohort(3000, sites=8), PLAIN if weighting == "validation" else {}
    weighted = run(table, target, data, federation={"weighting": weighting}, security=security)
    assert weighted.metrics["loss"] == pytest.approx(run(table, target, data).metrics["loss"], rel=0.03)
    assert not weighted.record.suspects


def test_among_three_sites_a_suspect_keeps_enough_weight_to_hide_the_others():
    result = run(cohort(1500, sites=3), "pressure", simulation=corrupting("s1", mode="shuffle-labels"), **LEARNED)
    assert list(result.record.suspects) == ["s1"] and result.sites["s1"]["weight"] < 0.15
    assert min(effective_sites(done.weights.values()) for done in result.record.rounds) >= 2.5 - 1e-6


@given(st.lists(st.floats(1e-9, 1e9), min_size=3, max_size=12))
def test_the_floor_keeps_the_order_and_the_effective_sites(weights):
    floored = list(spread_out(dict(enumerate(weights)), 2.5).values())
    assert effective_sites(floored) >= 2.5 - 1e-6 and floored == np.minimum(weights, max(floored)).tolist()
    assert floored == weights or effective_sites(floored) < 2.5 + 1e-6


def test_a_class_with_few_validation_people_is_in_no_sum(monkeypatch):
    table = TABLE.assign(grade=TABLE.grade.mask(TABLE.index.isin(range(1, 40, 4)), "rare"))
    data = {"classes": ["high", "low", "medium", "rare"]}
    _, traffic = watch(study(table, "grade", data, training={"rounds": 4}, **LEARNED), monkeypatch)
    assert 0 < traffic.totals_of("ValidationPeople")[0]["people"][3] < 5
    assert {
        question.scales[3] for question, _, _ in traffic.opened if type(question).__name__ == "ValidationGradient"
    } == {0}
    [usual] = traffic.totals_of("Yardstick")
    assert usual["rows"][0] > 0 == usual["rows"][3] and not usual["powers"][:, 3].any()


def test_the_baselines_show_what_plain_averaging_and_the_clean_sites_give():
    simulation = {**corrupting("s0", "s1", mode="flip-labels"), "baselines": True}
    result = run(TABLE, simulation=simulation, **LEARNED)
    plain, clean = (own["loss"].value for own in (result.record.baselines.by_size, result.record.baselines.clean_sites))
    assert plain > 1.05 * clean and result.metrics["loss"] == pytest.approx(clean, rel=0.01)


@given(seed=st.integers(0, 999), count=st.integers(5, 9))
def test_robust_rules_equal_scipys_and_a_plain_krum(seed, count):
    values = np.random.default_rng(seed).standard_cauchy((count, 6))
    changes = {f"s{n}": {"a": own[:4].reshape(2, 2), "b": own[4:]} for n, own in enumerate(values)}
    sums = [sum(sorted(np.sum((own - other) ** 2) for other in values)[1 : count - 2]) for own in values]
    expected = {
        "median": np.median(values, 0),
        "trimmed-mean": scipy.stats.trim_mean(values, 1.01 / count),
        "multi-krum": values[np.argsort(sums)[:-1]].mean(0),
    }
    for rule, wanted in expected.items():
        combined, shares = robust.combine(rule, changes, 1)
        np.testing.assert_allclose([*combined["a"].ravel(), *combined["b"]], wanted, atol=1e-12)
        assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "federation, aggregation",
    [
        *(({"rule": rule}, "none") for rule in ("median", "trimmed-mean", "multi-krum")),
        ({"rule": "median", "schedule": "semi-sync"}, "none"),
        ({"norm_bound": 1.0}, "none"),
        ({"norm_bound": 1.0}, "masked"),
    ],
    ids=str,
)
def test_two_sites_that_send_the_opposite_of_their_change_do_little_harm(federation, aggregation, monkeypatch):
    train, liars = Trainer.train, {np.sum((TABLE.site == name) & (TABLE.fold == "train")) for name in ("s0", "s1")}

    def lying(trainer, job):
        done = train(trainer, job)
        done.change["weight"] *= -1000 if len(job.rows) in liars and len(liars) == 2 else 1
        return done

    monkeypatch.setattr(Trainer, "train", lying)
    table = TABLE.assign(
        site=TABLE.site.mask(TABLE.site.isin(["s3", "s4", "s5"]), TABLE.site + (TABLE.index % 3).astype(str))
    )
    tables = {
        "training": {"algorithm": "fedavg", "learning_rate": 0.1, "rounds": 8},
        "security": {"aggregation": aggregation},
    }
    bounded = {**federation, "norm_bound": 0.1} if "norm_bound" in federation else federation
    plain, guarded = (
        hanse.simulate(study(table, federation=own, **tables), batched=False) for own in ({"rule": "mean"}, bounded)
    )
    assert plain.metrics["auc"] < 0.5 and guarded.metrics["auc"] > 0.68
    assert ("norm_bound" in federation) == any("were shrunk" in note for note in guarded.notes)


@pytest.mark.parametrize("spoil", [lambda change: change * np.nan, lambda change: change[:, 1:]], ids=["nan", "shape"])
def test_a_malformed_single_update_is_named_and_left_out(spoil, monkeypatch):
    spoil_changes(monkeypatch, np.sum((TABLE.site == "s2") & (TABLE.fold == "train")), spoil)
    result = run(TABLE, training={"rounds": 3}, federation={"rule": "median"}, security={"aggregation": "none"})
    assert result.notes[-1].startswith("Site s2 was left out of 3 rounds. Its change") and result.metrics["auc"] > 0.65


@pytest.mark.parametrize(
    "tables, cause",
    [
        ({"federation": {"weighting": "validation"}}, 'so they see it.*"plain".*"learned"'),
        ({"security": PLAIN}, "are for validation weighting"),
        (
            {"federation": {"weighting": "validation", "score": "inverse-mse"}, "security": PLAIN},
            "does not fit classif",
        ),
        ({"federation": {"weighting": "validation", "evaluators": 2}, "security": PLAIN}, "must be at least 3"),
        ({"federation": {"rule": "median"}}, "compares single updates"),
        ({"federation": {"rule": "multi-krum", "liars": 2}, "security": {"aggregation": "none"}}, "1 liars? at most"),
        ({"federation": {"rule": "median", "update_bits": 8}, "security": {"aggregation": "none"}}, "cannot check"),
        ({**LEARNED, "training": {"patience": 2}}, "keep a spoilt one"),
        ({**LEARNED, "data": {"validation_fraction": 0.0005}}, "needs more validation rows"),
        ({"simulation": corrupting("s9", mode="shuffle-labels")}, "is no site"),
        ({"simulation": corrupting("s0", mode="flip-image")}, "needs images"),
        ({"simulation": corrupting("s0", mode="swap-codes")}, "needs a 'column'"),
        ({"simulation": corrupting("s0", mode="swap-codes", column="stage")}, "needs 'from' and 'to'"),
        ({"simulation": corrupting("s0", mode="flip-labels", **{"from": 5, "to": 1})}, "would change nothing"),
    ],
)
def test_what_cannot_work_is_refused(tables, cause):
    with pytest.raises(InputError, match=cause):
        run(TABLE, **tables)


def test_a_round_is_never_summed_under_two_sets_of_weights(monkeypatch):
    """The coordinator crashes once round 2 has opened, and a site would miss the review if that were held again."""
    crashes, shares, fields = [], [], Train.fields

    def fault(site, stage, number):
        if (site, stage, number) == ("coordinator", "Snapshot", 2) and not crashes:
            crashes.append(len(shares))
            return "restart"
        return "late" if crashes == [len(shares)] and (site, number) == ("s1", None) else None

    monkeypatch.setattr(
        Train, "fields", lambda t: (shares.extend([tuple(t.shares.values())] * (t.round == 2)), fields(t))[1]
    )
    table = TABLE.assign(sick=TABLE.sick.mask(TABLE.site == "s1", 1 - TABLE.sick))
    Faulty(fault, monkeypatch, table, training={"algorithm": "fedavg", "rounds": 8}, **LEARNED).outcome()
    assert crashes and len(set(shares)) == 1 and shares[0][1] < 0.05


def test_sampled_rounds_keep_the_floor_and_pass_over_suspects():
    federation = {"weighting": "learned", "sites_per_round": 3}
    result = run(TABLE, "pressure", simulation=corrupting("s0", "s1", mode="shuffle-labels"), federation=federation)
    assert min(effective_sites(done.weights.values()) for done in result.record.rounds) >= 2.5 - 1e-6
    assert set(result.record.suspects) == {"s0", "s1"} and not any(
        "s0" in done.weights for done in result.record.rounds[10:]
    )


def test_a_doubted_site_that_does_not_answer_is_not_cleared():
    assert Trust({"silent": -5.0, "clean": -5.0}).settled({"clean": None}).logs == {"silent": -5.0}


def test_the_validation_gradient_says_nothing_of_an_indicator_that_few_people_have(monkeypatch):
    held_out = TABLE.index % 4 == 1
    table = TABLE.assign(
        fold=TABLE.fold.mask(held_out, "validation"), smoker=TABLE.smoker.mask(held_out, 1 * (TABLE.index == 1))
    )
    _, traffic = watch(study(table, training={"rounds": 8}, **LEARNED), monkeypatch)
    gradients = np.array([own[reviews.GRADIENT + "weight"][0] for own in traffic.totals_of("ValidationGradient")])
    assert gradients[:, :3].all() and not gradients[:, 3].any()


@pytest.mark.parametrize("target, data", [("pressure", {}), ("sick", {}), ("days", {"event": "died"})])
@pytest.mark.parametrize("seed", range(2))
def test_a_site_with_narrow_inclusion_criteria_is_not_blamed(target, data, seed):
    rng, table = np.random.default_rng(seed), cohort(4000, seed, 5)
    age = np.where(table.site == "s1", rng.uniform(57, 63, 4000), rng.normal(60, 12, 4000))
    risk = (age - 60) / 8
    table = table.assign(
        age=age, pressure=120 + 8 * risk + rng.normal(0, 5, 4000), sick=1 * (risk + rng.logistic(size=4000) > 0)
    )
    result = run(table.assign(days=rng.exponential(np.exp(-risk))), target, {"features": ["age"], **data}, **LEARNED)
    assert not result.record.suspects and result.sites["s1"]["weight"] > 0.15


def test_counters_do_not_decide_whom_multi_krum_keeps():
    steps = zip([0.1, 0.11, -30, 0.09, 0.1], [60, 20, 40, 80, 200], strict=True)
    changes = {f"s{n}": {"weight": np.array([own]), "batches": np.array(count)} for n, (own, count) in enumerate(steps)}
    change = singly.combine(Federation(rule="multi-krum"), changes, dict.fromkeys(changes, 0.2), ["weight"]).change
    assert change["weight"] == pytest.approx(0.1) and change["batches"] == 60


def test_multi_krum_waits_for_as_many_sites_as_it_needs():
    clock = {"batch_seconds": [1, 1, 1, 1, 100], "baselines": False}
    federation, security = {"rule": "multi-krum", "deadline": 1}, {"aggregation": "none"}
    result = run(cohort(sites=5), training={"rounds": 1}, simulation=clock, federation=federation, security=security)
    assert not result.rounds[0]["missing"] and result.rounds[0]["seconds"] == 2000
