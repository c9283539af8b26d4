"""Schedules, compression and fairness, against METIS's figures and plain numpy."""

import heapq
import math

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import hanse
from hanse.errors import InputError
from hanse.federation.gradient.commit import Commit
from hanse.federation.gradient.updates import CHANGE, Form
from hanse.federation.holdings import Finished
from hanse.learning.gradient.job import Work
from hanse.learning.gradient.mixing import Mixing
from hanse.learning.gradient.recipe import Rate, Recipe
from hanse.secure.encoding import Field, Kind, Layout
from tests.support import cohort, run, study, surveyed, weights_file

FAST_AND_SLOW = {"batch_seconds": [0.03, 0.3], "baselines": False}
RATE = 0.3


def logistic_sites(sizes):
    """Each site has a rule of its own."""
    rng, sites = np.random.default_rng(0), {}
    for number, size in enumerate(sizes):
        inputs = rng.normal(size=(size, 3))
        sites[f"s{number}"] = inputs, (inputs @ rng.normal(1, 1, 3) + rng.logistic(size=size) > 0).astype(np.int64)
    return sites


def descend(weights, site, steps, momentum=0.0):
    velocity = 0.0
    for _ in range(steps):
        velocity = momentum * velocity + site[0].T @ (1 / (1 + np.exp(-site[0] @ weights)) - site[1]) / len(site[1])
        weights = weights - RATE * velocity
    return weights


def full_batch(sites, rounds, simulation=None, security=None, training=None, **federation):
    """The result and its weights, from zero, by steps that `descend` can follow."""
    module = torch.nn.Linear(3, 1, bias=False).double()
    torch.nn.init.zeros_(module.weight)
    result = hanse.simulate(
        hanse.Study(
            sites=sites,
            data={"test_fraction": 0},
            model=module,
            training={"rounds": rounds, "batch_size": 1000, "learning_rate": RATE, **(training or {})},
            simulation={"baselines": False, **(simulation or {})},
            federation=federation,
            security=security or {},
        )
    )
    return result, result.model.module.weight.detach().numpy()[0]


def digits(rounds, model=None, simulation=None, training=None, **tables):
    inputs, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    train, test = (((inputs[rows] / 8 - 0.6).astype(np.float32), labels[rows]) for rows in np.split(order, [1200]))
    return hanse.simulate(
        hanse.Study(
            data={"task": "classification"},
            simulation={"file": train, "test_file": test, "sites": 10, "baselines": False, **(simulation or {})},
            model=model or {"name": "mlp", "hidden": [32]},
            training={"rounds": rounds, **(training or {})},
            **tables,
        )
    )


def rounds_to(accuracy, result):
    return next((done["round"] for done in result.rounds if done["metrics"]["accuracy"] >= accuracy), math.inf)


@pytest.mark.parametrize(
    "split, rounds, fast, slow, seconds",
    [
        ({"sizes": "uniform"}, 10, 45250, 4750, 15 + 9 * 30),
        ({"sizes": "power-law"}, 8, 80102, 8183, 34.2 + 7 * 68.4),
        ([105, 78, 73, 61, 51, 41, 33, 29, 20, 14], 22, 164082, 16603, 23.4 + 21 * 46.8),
    ],
    ids=["uniform", "power-law", "skewed"],
)
def test_semi_sync_takes_the_iterations_in_the_metis_table(split, rounds, fast, slow, seconds):
    rows = np.random.default_rng(0).normal(size=(50_500, 1)).astype(np.float32), np.arange(50_500) % 2
    if isinstance(split, dict):
        data = {"simulation": {"file": (rows[0][:50_000], rows[1][:50_000]), "sites": 10, **split, **FAST_AND_SLOW}}
    else:
        sites = {f"site-{n}": (rows[0][: 100 * batches], rows[1][: 100 * batches]) for n, batches in enumerate(split)}
        data = {"sites": sites, "simulation": FAST_AND_SLOW}
    training = {"rounds": rounds, "batch_size": 100, "learning_rate": 0.01}
    result = hanse.simulate(
        hanse.Study(data={"test_fraction": 0}, training=training, federation={"schedule": "semi-sync"}, **data)
    )
    iterations = [site["cost"]["iterations"] for site in result.sites.values()]
    assert (sum(iterations[::2]), sum(iterations[1::2]), result.costs["updates"]) == (fast, slow, 10 * rounds)
    assert result.rounds[-1]["seconds"] == pytest.approx(seconds, abs=1e-9)


def test_semi_sync_takes_any_lambda_and_follows_a_change_of_speed():
    sites = logistic_sites([40, 50, 60])
    slowdowns = [{"sites": ["S0"], "start": 12.0, "end": 1000, "factor": 4}]
    clock = {"batch_seconds": [1, 2, 4], "slowdowns": slowdowns}
    result, weights = full_batch(sites, 4, clock, schedule="semi-sync", **{"lambda": 2.25})
    # One epoch each, to 4 s. Then 9 s, in whose last second s0 slows: its 9 steps take 12 s. Then 6 steps take 24 s.
    expected = np.zeros(3)
    for steps in ([1, 1, 1], [9, 4, 2], [6, 4, 2], [2, 4, 2]):
        expected = np.average(
            [descend(expected, *own) for own in zip(sites.values(), steps, strict=True)], 0, [4, 5, 6]
        )
    np.testing.assert_allclose(weights, expected, rtol=1e-9)
    assert [done["seconds"] for done in result.rounds] == [4, 16, 40, 48]


@pytest.mark.parametrize("momentum", [0.0, 0.5])
def test_the_step_correction_leads_to_the_pooled_optimum(momentum, monkeypatch):
    monkeypatch.setattr(f"{__name__}.RATE", 0.05)
    sites = logistic_sites([60, 60, 60])
    pooled = descend(np.zeros(3), [np.concatenate(part) for part in zip(*sites.values(), strict=True)], 20_000)
    clock, training = {"batch_seconds": [1, 5, 5]}, {"momentum": momentum}
    errors = [
        np.abs(
            full_batch(sites, 700, clock, None, training, schedule="semi-sync", step_correction=own, **{"lambda": 1})[1]
            - pooled
        ).max()
        for own in (False, True)
    ]
    assert errors[1] < errors[0] / 4


@pytest.mark.parametrize("momentum, proximal", [(0, 0), (0.75, 0), (0, 0.5)])
def test_reach_is_the_way_along_a_constant_gradient(momentum, proximal):
    way = velocity = 0.0
    for _ in range(17):
        velocity = momentum * velocity + 1 - proximal * way
        way += 0.1 * velocity
    recipe = Recipe(learning_rate=Rate(0.1), momentum=momentum, proximal=proximal)
    assert 0.1 * recipe.reach(17, 0.1) == pytest.approx(way)


@pytest.mark.parametrize(
    "training", [{"momentum": 0.75}, {"algorithm": "fedprox"}, {"algorithm": "scaffold"}, {}], ids=str
)
def test_semi_sync_is_the_same_masked_or_not_and_learns(training):
    masked, unmasked = (
        digits(6, None, FAST_AND_SLOW, training, federation={"schedule": "semi-sync"}, security={"aggregation": own})
        for own in ("masked", "none")
    )
    assert weights_file(masked.model) == weights_file(unmasked.model) and masked.metrics["accuracy"] > 0.85


def test_batched_sites_with_unequal_steps_agree_with_one_at_a_time():
    rng = np.random.default_rng(0)
    sites = {
        f"s{n}": (rng.normal(size=(30 + 9 * n, 200)).astype(np.float32), np.arange(30 + 9 * n) % 2) for n in range(6)
    }
    wide = hanse.Study(
        sites=sites,
        model={"name": "mlp", "hidden": [8], "l2": 0},
        training={"rounds": 3, "learning_rate": 0.05, "batch_size": 10},
        simulation={"batch_seconds": [1, 3, 7], "baselines": False},
        federation={"schedule": "semi-sync"},
    )
    one, other = (hanse.simulate(wide, batched=own).model.module.state_dict() for own in (True, False))
    torch.testing.assert_close(one, other, atol=1e-5, rtol=1e-4)


def asynchronous_by_hand(sites, seconds, weighting, buffer, rounds, steps=2):
    """As METIS has it, with every site's model in the cache."""
    names, model, cache, commits, batches, previous = list(sites), np.zeros(3), {}, 0, 0, {}
    coming, due = [(steps * own, name, model) for name, own in zip(names, seconds, strict=True)], set(names)
    heapq.heapify(coming)
    while rounds:
        done = [heapq.heappop(coming) for _ in range(buffer)]
        now = done[-1][0]
        for _, name, start in done:
            commits, local = commits + 1, descend(start, sites[name], steps)
            commit_before, batches_before = previous.get(name, (0, 0))
            missed, rate = batches - (batches_before + steps), 0.5 / math.sqrt(commits - commit_before + 1)
            previous[name], batches = (commits, batches), batches + steps
            cache[name] = len(sites[name][1]) if weighting == "size" else missed**-0.5 if missed > 0 else 1, local
            mean = sum(p * w for p, w in cache.values()) / sum(p for p, _ in cache.values())
            model = (1 - rate) * model + rate * local if weighting == "staleness" else mean
            due.discard(name)
        for _, name, _ in done:
            heapq.heappush(coming, (now + steps * seconds[names.index(name)], name, model))
        rounds, due = (rounds, due) if due else (rounds - 1, set(names))
    return model, commits, now


@pytest.mark.parametrize(
    "weighting, aggregation, buffer",
    [("size", "none", 1), ("recency", "none", 1), ("staleness", "none", 1), ("size", "masked", 3)],
)
def test_async_follows_the_published_rules(weighting, aggregation, buffer):
    sites, seconds = logistic_sites([40, 50, 60, 45, 70]), [1.0001, 1.3107, 2.0713, 3.1419, 7.7773]
    result, weights = full_batch(
        sites, 3, {"batch_seconds": seconds}, {"aggregation": aggregation}, {"local_steps": 2},
        schedule="async", weighting=weighting,
    )  # fmt: skip
    expected, updates, end = asynchronous_by_hand(sites, seconds, weighting, buffer, 3)
    np.testing.assert_allclose(weights, expected, rtol=1e-9)
    assert (result.costs["updates"], result.costs["parallel_seconds"]) == (updates, pytest.approx(end))


@pytest.mark.parametrize(
    "sizes, weighting",
    [([300, 20, 20, 20, 200], "size"), ([560, 150, 150, 140], "recency"), ([160, 10, 10, 820], "size")],
)
def test_a_masked_buffer_waits_until_no_site_outweighs_it(sizes, weighting, monkeypatch):
    buffers, fields = [], Commit.fields
    monkeypatch.setattr(Commit, "fields", lambda commit: (buffers.append(commit.weights), fields(commit))[1])
    clock, training = {"batch_seconds": [0.1, 1.1, 1.2, 1.7, 3]}, {"batch_size": 10, "local_epochs": 1}
    full_batch(logistic_sites(sizes), 4, clock, None, training, schedule="async", weighting=weighting)
    assert len(buffers) >= 4
    for weights in buffers:
        # The approval warns of a site that outweighs all the others together.
        others = [weight for name, weight in weights.items() if sizes[int(name[1])] < 0.8 * sum(sizes)]
        assert len(weights) >= 3 and max(others) < 0.8 * sum(weights.values())


def test_small_sites_do_not_round_to_zero_and_leave_a_large_one_exposed(monkeypatch):
    rounded, in_steps = [], Layout.in_steps

    def recorded(layout, name, values):
        steps = in_steps(layout, name, values)
        rounded.extend([np.mean(steps[values != 0] != 0)] if len(values) >= 256 else [])
        return steps

    monkeypatch.setattr(Layout, "in_steps", recorded)
    inputs, labels = load_digits(return_X_y=True)
    parts = np.split(np.arange(1700), range(1100, 1700, 30))
    sites = {f"s{n}": (inputs[rows].astype(np.float32) / 16, labels[rows]) for n, rows in enumerate(parts)}
    tables = {"model": {"name": "mlp"}, "training": {"rounds": 1, "local_epochs": 1}, "federation": {"update_bits": 8}}
    hanse.simulate(hanse.Study(sites=sites, data={"task": "classification"}, simulation={"baselines": False}, **tables))
    assert len(rounded) >= 42 and min(rounded) > 0.9


def test_semi_sync_times_a_site_again_after_it_has_missed_a_deadline():
    clock = {"batch_seconds": 1, "slowdowns": [{"sites": ["s3"], "start": 25, "end": 1e6, "factor": 10}]}
    result, _ = full_batch(
        logistic_sites([100] * 4), 20, clock, None, {"batch_size": 10}, schedule="semi-sync", deadline=60
    )
    assert any(done["missing"] for done in result.rounds) and not any(done["missing"] for done in result.rounds[10:])


def test_async_waits_out_no_deadline_for_a_site_that_is_only_slow():
    result, _ = full_batch(logistic_sites([40] * 4), 2, {"batch_seconds": [1, 1, 1, 50]}, schedule="async", deadline=10)
    assert result.sites["s3"]["cost"]["updates"] == 2 and not any(done["missing"] for done in result.rounds)


@pytest.mark.parametrize("bits, tolerance", [(None, 2**-28), (8, 2**-6)])
def test_the_cache_does_not_drift_over_100000_commits(bits, tolerance):
    """Its error stays that of each site's last rounding."""
    sites = [site.holdings for site in surveyed(study(cohort(), federation={"schedule": "async"}))[0].values()]
    names, rng = [site.name for site in sites], np.random.default_rng(0)
    mixing = Mixing.of("recency", dict.fromkeys(names, 1), dict.fromkeys(names, 7))
    layout = Layout({CHANGE + "w": Field(Kind.RUNNING, (4,), coarse_bits=bits)}, {CHANGE + "w": 1}, 1)
    model, latest, counted, forms = {"w": np.zeros(4)}, {}, {}, {"w": Form((4,), True)}
    local_models = rng.uniform(-0.9, 0.9, (100_000, 4)).astype(np.float32)
    for number, (place, local) in enumerate(zip(rng.integers(4, size=100_000), local_models, strict=True), 1):
        site, weights = sites[place], mixing.weights([names[place]])
        site.finished = Finished(0, {"w": local}, Work(7, 1.0, 1.0))
        [(key, sent)] = Commit(number, {site.name: 0}, weights, counted, forms, {}, True).answer(site).items()
        site.carry_unsent(number, {key: layout.lost_in_rounding(key, sent)})
        model = mixing.mix(model, weights, {"w": layout.in_steps(key, sent) / layout.steps_per_unit(key)}, {})
        counted[site.name], latest[site.name] = number, (weights[site.name], local.astype(np.float64))
    total = sum(weight for weight, _ in latest.values())
    assert np.abs(model["w"] * total - sum(weight * local for weight, local in latest.values())).max() < 4 * tolerance


class WithBuffers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.BatchNorm1d(32), torch.nn.Linear(32, 10))
        self.register_buffer("mask", torch.tensor([0.0, -math.inf, math.inf]))
        self.register_buffer("table", torch.linspace(-1, 1, 500))

    def forward(self, inputs):
        return self.layers(inputs)


@pytest.mark.parametrize("weighting", ["size", "recency", "staleness"])
def test_async_in_8_bits_keeps_buffers_whole(weighting):
    module, federation = WithBuffers(), {"schedule": "async", "weighting": weighting}
    full, result = (
        digits(3, module, {"batch_seconds": [1, 2.5]}, federation=federation | own) for own in ({}, {"update_bits": 8})
    )
    assert result.metrics["loss"] == pytest.approx(full.metrics["loss"], rel=0.02) and result.metrics["accuracy"] > 0.75
    state = result.model.module.state_dict()
    assert state["mask"].tolist() == [0, -math.inf, math.inf]
    assert state["layers.1.num_batches_tracked"] > 20
    torch.testing.assert_close(state["table"], torch.linspace(-1, 1, 500))


def test_async_names_a_site_whose_updates_are_bad_and_goes_on():
    sites = logistic_sites([40] * 5)
    sites["s1"][0][0] = 1e300
    result, weights = full_batch(sites, 3, {"batch_seconds": [1, 2, 3]}, schedule="async")
    assert result.notes[-1].startswith("Site s1 was left out of 3 rounds.") and result.sites["s1"]["weight"] == 0
    assert np.isfinite(weights).all() and weights.any()


def test_async_that_diverges_everywhere_says_so():
    with pytest.raises(hanse.HanseError, match="diverged"):
        run(cohort(), "pressure", training={"learning_rate": 1e6}, federation={"schedule": "async"})


@pytest.mark.parametrize("aggregation, bits, saving", [("none", 8, 3.5), ("masked", 8, 2.5), ("masked", 16, 1.55)])
def test_few_bits_save_traffic_and_keep_the_accuracy(aggregation, bits, saving):
    model, security = {"name": "mlp", "hidden": [500, 500]}, {"aggregation": aggregation}
    full, coarse = (digits(4, model, security=security, federation=own) for own in ({}, {"update_bits": bits}))
    float32_bytes = 4 * 10 * 4 * sum(weight.numel() for weight in full.model.module.parameters())
    assert float32_bytes / coarse.costs["bytes_up"] >= saving
    assert coarse.metrics["accuracy"] >= full.metrics["accuracy"] - 0.005


@pytest.mark.parametrize("federation", [{}, {"fairness": 1}], ids=str)
def test_error_feedback_delivers_changes_that_are_too_small_for_8_bits(federation):
    class Lopsided(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(300))

        def forward(self, inputs):
            pull = self.weight[0] + 1e-3 * self.weight[1:].sum()
            return inputs[:, 0] * 0 + pull - pull.detach()  # Its gradient never changes.

    sites = {name: (np.ones((20, 1), np.float32), np.arange(20) // 14) for name in "abc"}
    tables = {"model": Lopsided(), "data": {"test_fraction": 0}, "simulation": {"baselines": False}}
    training = {"rounds": 100, "local_steps": 1, "learning_rate": 0.1}
    lopsided = hanse.Study(sites=sites, training=training, federation={"update_bits": 8, **federation}, **tables)
    weight = hanse.simulate(lopsided).model.module.weight.detach()
    assert weight[1] / weight[0] == pytest.approx(1e-3, rel=0.2)


def test_a_round_of_q_fedavg_is_the_papers():
    sites, q, weights = logistic_sites([40, 50, 60]), 2.0, np.zeros(3)
    for _ in range(3):
        deltas, bounds = [], []
        for site in sites.values():
            margins = (2 * site[1] - 1) * (site[0] @ weights)
            loss, step = np.log1p(np.exp(-margins)).mean(), (weights - descend(weights, site, 1)) / RATE
            deltas.append(len(margins) * loss**q * step)
            bounds.append(len(margins) * (q * loss ** (q - 1) * step @ step + loss**q / RATE))
        weights = weights - sum(deltas) / sum(bounds)
    np.testing.assert_allclose(full_batch(sites, 3, training={"local_steps": 1}, fairness=q)[1], weights, rtol=1e-9)


def test_fairness_lifts_the_worst_site():
    rng, sites = np.random.default_rng(0), {}
    for name, (size, rule) in {"a": (900, [3, 0]), "b": (900, [3, 0]), "c": (900, [3, 0]), "d": (500, [0, 3])}.items():
        inputs = rng.normal(size=(size, 2)).astype(np.float32)
        sites[name] = inputs, (inputs @ rule + rng.logistic(size=size) > 0).astype(np.int64)
    plain, fair = (
        hanse.simulate(hanse.Study(sites=sites, data={"test_fraction": 0.4}, federation={"fairness": q}))
        for q in (0, 5)
    )
    assert plain.fairness["worst"]["site"] == "d" and fair.fairness["worst"]["value"] > plain.fairness["worst"]["value"]
    assert fair.fairness["standard_deviation"] < 0.8 * plain.fairness["standard_deviation"]
    assert fair.sites["d"]["metrics"]["loss"] < 0.75 * plain.sites["d"]["metrics"]["loss"]


@pytest.mark.parametrize("target, data", [("visits", {"task": "count"}), ("pressure", {}), ("days", {"event": "died"})])
def test_fairness_works_for_every_task(target, data):
    plain, fair = (run(cohort(1200), target, data, federation={"fairness": q}).metrics["loss"] for q in (0, 1))
    assert fair == pytest.approx(plain, rel=0.05)


@pytest.mark.parametrize("target, metric", [("sick", "accuracy"), ("pressure", "mae")])
def test_the_bands_hold_the_lowest_and_the_highest_site(target, metric):
    result = run(cohort(900, sites=6), target)
    scores, spread = [site["metrics"][metric] for site in result.sites.values()], result.record.spread
    for score, (low, high) in ((min(scores), spread.lowest), (max(scores), spread.highest)):
        assert low <= score < high <= max(low + 0.0501, 1.19 * low)


def test_with_two_classes_a_site_scaffold_needs_fewer_rounds_than_fedavg():
    fedavg, scaffold = (
        rounds_to(0.9, digits(30, None, {"classes_per_site": 2}, {"algorithm": own, "learning_rate": 0.1}))
        for own in ("fedavg", "scaffold")
    )
    assert scaffold < min(fedavg, 30)


@pytest.mark.parametrize(
    "tables, cause",
    [
        ({"federation": {"schedule": "async", "buffer": 1}}, 'must be at least 3.*"none"'),
        ({"federation": {"buffer": 3}}, "is for asynchronous"),
        ({"federation": {"weighting": "recency"}}, 'to "async"'),
        ({"federation": {"schedule": "async", "fairness": 1}}, "'federation.fairness' needs rounds"),
        ({"federation": {"schedule": "async"}, "training": {"algorithm": "scaffold"}}, "semi-sync"),
        ({"federation": {"schedule": "semi-sync"}, "training": {"algorithm": "newton"}}, "the schedule 'semi-sync'"),
        ({"federation": {"fairness": 1}, "training": {"algorithm": "scaffold"}}, "SCAFFOLD corrects"),
        ({"federation": {"update_bits": 4}}, "Choose from '8', '16'"),
        ({"federation": {"lamda": 2}}, "Did you mean 'lambda'"),
        ({"simulation": {"latency_seconds": 1}}, "needs a clock"),
        ({"simulation": {"batch_seconds": 1, "outages": [{"sites": ["s9"], "start": 0, "end": 1}]}}, "is no site"),
        ({"simulation": {"batch_seconds": 1, "outages": [{"sites": ["s0"], "start": 2, "end": 1}]}}, "end after"),
    ],
)
def test_what_cannot_work_is_refused(tables, cause):
    with pytest.raises(InputError, match=cause):
        run(cohort(), **tables)
