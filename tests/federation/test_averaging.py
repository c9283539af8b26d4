import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import hanse
from hanse.federation.gradient.learner import CheckModel
from hanse.learning.gradient.recipe import Rate
from hanse.learning.gradient.server import ServerOptimizer, ServerState
from hanse.models.network import Network
from tests.support import cohort, run, study, surveyed, watch, weights_file

TABLE = cohort(2400)
ALGORITHMS = ["fedavg", "fedprox", "scaffold", "fedavgm", "fedadam", "fedyogi"]


def tensor_sites(sizes=(30, 50, 80), shape=(4,), classes=2):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(size, *shape, generator=generator) + 0.2 * n for n, size in enumerate(sizes)]
    return {f"s{n}": (x, x.flatten(1)[:, :classes].argmax(1)) for n, x in enumerate(inputs)}


def tensor_study(model, sites=None, data=None, training=None, **tables):
    return hanse.Study(
        data={"test_fraction": 0, **(data or {})},
        sites=sites or tensor_sites(),
        model=model,
        training={"rounds": 2, **(training or {})},
        simulation={"baselines": False},
        **tables,
    )


def trained(*arguments, **tables):
    return hanse.simulate(tensor_study(*arguments, **tables)).model.module


def quadratics(sizes, **training):
    """Site i minimises a_i / 2 (x - b_i)^2, with a = (1, 4) and b = (0, 1). The optimum is 12/13."""
    line = nn.Linear(1, 1, bias=False).double()
    sites = {
        name: (torch.full((rows, 1), root, dtype=torch.float64), torch.full((rows,), root * b, dtype=torch.float64))
        for name, rows, root, b in zip("ab", sizes, (1.0, 2.0), (0.0, 1.0), strict=True)
    }
    model = {"name": line, "loss": lambda outputs, targets: (outputs - targets) ** 2 / 2}
    return tensor_study(model, sites, {"task": "regression"}, {"rounds": 90, "learning_rate": 0.02, **training})


@pytest.mark.parametrize(
    "training, steps, limit",
    [
        ({"algorithm": "fedavg"}, (10, 10), 0.902686),
        ({"algorithm": "fedavg"}, (20, 2), 0.580944),
        ({"algorithm": "scaffold"}, (10, 10), 0.923077),
        ({"algorithm": "scaffold"}, (20, 2), 0.923077),
        ({"algorithm": "scaffold", "momentum": 0.9}, (10, 10), 0.923077),
    ],
)
def test_the_limits_on_two_quadratics(training, steps, limit, monkeypatch):
    monkeypatch.setattr("hanse.learning.gradient.recipe.Recipe.steps", lambda _, rows: steps[rows == 15])
    result = hanse.simulate(quadratics((5, 15), **training))
    assert result.model.module.weight.item() == pytest.approx(limit, abs=1e-6)


@pytest.mark.parametrize(
    "training, optimizer",
    [
        ({}, lambda weights: torch.optim.SGD(weights, 0.1)),
        ({"momentum": 0.8}, lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.8)),
        ({"optimizer": "adam"}, lambda weights: torch.optim.Adam(weights, 0.1)),
        ({"algorithm": "fedprox", "mu": 2.0}, lambda weights: torch.optim.SGD(weights, 0.1)),
    ],
)
@pytest.mark.parametrize("weighting", ["size", "uniform"])
def test_rounds_equal_a_plain_torch_loop(training, optimizer, weighting):
    torch.manual_seed(0)
    start, sites = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)), tensor_sites(classes=3)
    shares = np.array([len(y) if weighting == "size" else 1 for _, y in sites.values()], float)
    expected = copy.deepcopy(start)
    for _ in range(2):
        ends = []
        for inputs, classes in sites.values():
            local = copy.deepcopy(expected)
            steps = optimizer(local.parameters())
            for _ in range(3):
                steps.zero_grad()
                drift = sum(
                    ((p - q.detach()) ** 2).sum()
                    for p, q in zip(local.parameters(), expected.parameters(), strict=True)
                )
                (nn.functional.cross_entropy(local(inputs), classes) + training.get("mu", 0) / 2 * drift).backward()
                steps.step()
            ends.append(local.state_dict())
        mix = shares / shares.sum()
        expected.load_state_dict(
            {name: sum(p * end[name] for p, end in zip(mix, ends, strict=True)) for name in ends[0]}
        )

    settings = {"learning_rate": 0.1, "batch_size": 1000, "local_epochs": 3, **training}
    found = trained(start, sites, training=settings, federation={"weighting": weighting})
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "rule, expected",
    [
        ("average", [0.05, 0.03]),
        ("momentum", [0.05, 0.075]),
        # m is 0.05, then 0.025. v starts at 1e-6 and is 0.00250099, then 0.0028759801 (Yogi: 0.002501, 0.002901).
        ("adam", [0.005 / (0.00250099**0.5 + 1e-3), 0.0980202 + 0.0025 / (0.0028759801**0.5 + 1e-3)]),
        ("yogi", [0.005 / (0.002501**0.5 + 1e-3), 0.0980200 + 0.0025 / (0.002901**0.5 + 1e-3)]),
    ],
)
def test_server_steps_by_hand(rule, expected):
    state = ServerState({"weight": np.zeros(1), "buffer": np.zeros(1)})
    for change, weight in zip((0.5, -0.2), expected, strict=True):
        changes = {name: np.array([change]) for name in state.weights}
        state = ServerOptimizer(rule, Rate(0.1), 0.9).step(state, changes, ["weight"], 1)
        assert state.weights["weight"] == pytest.approx([weight], abs=1e-6)
    assert state.weights["buffer"] == pytest.approx([0.3])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_each_algorithm_comes_near_the_exact_fit_with_no_tuning(algorithm, model):
    result = run(TABLE, model={"name": model}, training={"algorithm": algorithm})
    assert result.algorithm == algorithm and len(result.rounds) == 20
    assert result.metrics["auc"] > run(TABLE).metrics["auc"] - 0.03


@pytest.mark.parametrize(
    "target, data, metric",
    [
        ("pressure", {}, "r2"),
        ("visits", {"task": "count"}, "r2"),
        ("grade", {}, "auc"),
        ("days", {"event": "died"}, "c_index"),
    ],
)
def test_each_task_is_learned_by_gradients(target, data, metric):
    exact, linear = run(TABLE, target, data), run(TABLE, target, data, training={"algorithm": "scaffold"})
    mlp = run(TABLE, target, data, model={"name": "mlp"}, training={"patience": 3})
    assert mlp.metrics[metric] > exact.metrics[metric] - 0.05
    name = "age | low" if target == "grade" else "age"
    assert linear.coefficients[name]["estimate"] == pytest.approx(exact.coefficients[name]["estimate"], rel=0.15)


def test_the_same_seed_gives_the_same_model_masked_or_not_in_any_order_of_sites():
    def weights(seed=0, aggregation="masked", order=1):
        model = lambda: nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 2))  # noqa: E731
        sites = dict(list(tensor_sites().items())[::order])
        result = hanse.simulate(tensor_study(model, sites, seed=seed, security={"aggregation": aggregation}))
        torch.rand(1)  # The caller's generator must not matter.
        return weights_file(result.model)

    assert weights() == weights() == weights(aggregation="none") == weights(order=-1) != weights(seed=1)


def test_the_callers_module_and_generator_are_left_alone():
    module = nn.Linear(4, 2)
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    assert not torch.equal(trained(module).weight, before["weight"])
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_scaffolds_control_is_the_mean_over_all_sites_when_sites_are_sampled(monkeypatch):
    sites = tensor_sites((20, 30, 40, 50, 60, 70))
    sampled = tensor_study(
        nn.Linear(4, 2), sites, None, {"algorithm": "scaffold", "rounds": 8}, federation={"sites_per_round": 3}
    )
    controls, contribution = {}, hanse.federation.gradient.train.Train.contribution

    def checked(question, site, done):
        last = {
            name: own[max(r for r in own if r < question.round)]
            for name, own in controls.items()
            if min(own) < question.round
        }
        mean = sum(len(sites[name][1]) / 270 * own for name, own in last.items())
        np.testing.assert_allclose(question.control["weight"], mean, atol=1e-6)
        controls.setdefault(site.name, {})[question.round] = done.mean_gradient["weight"]
        return contribution(question, site, done)

    monkeypatch.setattr("hanse.federation.gradient.train.Train.contribution", checked)
    outcome, traffic = watch(sampled, monkeypatch)
    members = [tuple(sites) for question, sites, _ in traffic.opened if type(question).__name__ == "Train"]
    assert {len(own) for own in members} == {3} and len(set(members)) > 3
    assert sum(outcome.fit.shares.values()) == pytest.approx(1)


def test_early_stopping_looks_at_validation_rows_and_never_at_test_rows():
    def stopped(table):
        training = {"rounds": 100, "patience": 3, "learning_rate": 0.02, "optimizer": "adam"}
        return run(table, model={"name": "mlp", "hidden": [128]}, training=training)

    result, spoilt = (
        stopped(TABLE),
        stopped(TABLE.assign(sick=np.where(TABLE.fold == "test", 1 - TABLE.sick, TABLE.sick))),
    )
    assert 3 < len(result.rounds) < 100 and all(site["validation_rows"] for site in result.sites.values())
    assert result.metrics["loss"] == result.rounds[-4]["metrics"]["loss"]
    assert weights_file(result.model) == weights_file(spoilt.model)


@pytest.mark.parametrize("algorithm", ["fedavg", "fedadam", "fedyogi", "scaffold"])
def test_batch_norm_statistics_are_plainly_averaged_and_its_counter_stays_an_integer(algorithm):
    sites = {name: (1000 * x, y) for name, (x, y) in tensor_sites((33, 65, 129)).items()}
    model = nn.Sequential(nn.BatchNorm1d(4, momentum=1.0), nn.Linear(4, 2))
    norm = trained(model, sites, training={"algorithm": algorithm, "batch_size": 1000, "local_epochs": 1})[0]
    torch.testing.assert_close(norm.running_mean, torch.cat([x for x, _ in sites.values()]).mean(0))
    torch.testing.assert_close(norm.running_var, sum(len(x) * x.var(0) for x, _ in sites.values()) / 227)
    # Batches of 32 leave one row over at each site, which joins the batch before: 1, 2 and 4 steps.
    counter = trained(model, sites, training={"algorithm": algorithm, "local_epochs": 1})[0].num_batches_tracked
    assert (counter.dtype, counter.item()) == (torch.int64, 2 * round((33 + 2 * 65 + 4 * 129) / 227))


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Linear(4, 500).requires_grad_(False)
        self.down, self.first, self.second, self.head = (
            nn.Linear(500, 3),
            nn.Linear(3, 3),
            nn.Linear(3, 3),
            nn.LazyLinear(2),
        )
        self.second.weight = self.first.weight
        self.unused, self.temperature = nn.Parameter(torch.ones(2)), nn.Parameter(torch.tensor(1.0))
        self.register_buffer("mask", torch.tensor([0.0, -torch.inf]))
        self.register_buffer("large", torch.tensor([2**62 + 1]))
        self.register_buffer("flags", torch.tensor([True, False]))
        self.register_buffer("scratch", torch.zeros(1), persistent=False)

    def forward(self, inputs):
        return self.temperature * self.head(self.second(self.first(self.down(self.backbone(inputs)))))


@pytest.mark.parametrize("algorithm", ["fedavg", "scaffold", "fedadam"])
def test_only_trainable_weights_and_buffers_travel_and_ties_hold(algorithm, monkeypatch, tmp_path):
    odd = tensor_study(Odd, training={"algorithm": algorithm})
    outcome, _ = watch(odd, monkeypatch)
    assert not {"backbone.weight", "backbone.bias", "second.weight", "scratch"} & outcome.fit.weights.keys()

    result = hanse.simulate(odd, tmp_path)
    plain = Odd()
    plain.load_state_dict(load_file(tmp_path / "model" / "model.safetensors"))
    assert plain.second.weight is plain.first.weight and plain.temperature != 1
    assert (plain.mask.tolist(), plain.large.item(), plain.flags.tolist()) == ([0, -np.inf], 2**62 + 1, [True, False])
    inputs = torch.randn(5, 4)
    np.testing.assert_allclose(
        plain(inputs).softmax(1)[:, 1].detach(), result.model.predict(inputs)["probability_1"], atol=1e-6
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_every_float_type_learns_and_is_kept(dtype, tmp_path):
    start = nn.Linear(4, 2).to(dtype)
    result = hanse.simulate(
        tensor_study(start, None, {"test_fraction": 0.3}, {"learning_rate": 0.1, "rounds": 5}), tmp_path
    )
    assert result.metrics["accuracy"] > 0.85
    assert hanse.load_model(tmp_path, start).module.weight.dtype == dtype
    unmoved = trained(start, training={"learning_rate": 1e-30})
    assert torch.equal(unmoved.weight, start.weight)


def test_gradients_near_1e_minus_8_come_out_right():
    line = nn.Linear(4, 1, bias=False)
    nn.init.zeros_(line.weight)
    sites = {name: (x, x[:, 0]) for name, (x, _) in tensor_sites().items()}
    model = {"name": line, "loss": lambda outputs, _: 1e-8 * outputs}
    found = trained(model, sites, training={"rounds": 1, "learning_rate": 1.0, "local_steps": 1, "batch_size": 999})
    torch.testing.assert_close(
        found.weight[0], -1e-8 * torch.cat([x for x, _ in sites.values()]).mean(0), rtol=1e-5, atol=0
    )


def test_a_site_whose_model_differs_is_named_before_round_one():
    sites, schema = surveyed(study(TABLE, model={"name": "mlp"}))
    other = Network(study(TABLE, model={"name": "mlp", "hidden": [3]}).settings.model, None, schema, 0)
    with pytest.raises(hanse.InputError, match=r"site s1.*differs.*'0.weight'"):
        sites["s1"].reply(CheckModel(other.signature))


def test_divergence_names_the_site_and_keeps_the_last_good_model(tmp_path):
    wild = study(TABLE, "pressure", training={"algorithm": "fedavg", "learning_rate": 3.0, "local_steps": 5})
    with pytest.raises(hanse.HanseError, match=r"site s\d: Training diverged in round \d+.*learning_rate"):
        hanse.simulate(wild, tmp_path)
    assert np.isfinite(hanse.load_model(tmp_path).predict(TABLE)["prediction"]).all()


def test_no_training_rows_is_refused():
    with pytest.raises(hanse.InputError, match="site s0: It has no training rows"):
        run(TABLE.assign(fold="test"), "pressure", {"task": "regression"}, model={"name": "mlp"})


@pytest.mark.parametrize(
    "model, message",
    [
        (nn.Linear(7, 2), "failed on a batch of rows with 4 inputs.*RuntimeError"),
        (nn.Linear(4, 1), "gives 1 outputs for a row, but this task needs 3"),
        (nn.Linear(4, 3).requires_grad_(False), "no trainable weights"),
        (lambda: 5, "must return a torch.nn.Module"),
    ],
)
def test_a_model_that_does_not_fit_is_explained(model, message):
    with pytest.raises(hanse.InputError, match=message):
        trained(model, tensor_sites(classes=3))


def test_a_dataset_of_images_gives_the_same_model_as_its_tensors():
    class Images(torch.utils.data.Dataset):
        def __init__(self, images, classes):
            self.images, self.classes = images, classes

        def __len__(self):
            return len(self.classes)

        def __getitem__(self, row):
            return self.images[row], int(self.classes[row])

    sites = tensor_sites(shape=(1, 4, 4), classes=3)
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 3))
    results = [
        hanse.simulate(tensor_study(net, own, {"test_fraction": 0.3}).changed({"simulation.baselines": True}))
        for own in (sites, {name: Images(*pair) for name, pair in sites.items()})
    ]
    assert weights_file(results[0].model) == weights_file(results[1].model)
    assert results[0].baselines == results[1].baselines


def test_a_sites_test_rows_pass_through_each_rounds_model_once(monkeypatch):
    passes, outputs = [], Network.outputs
    monkeypatch.setattr(Network, "outputs", lambda self, inputs: passes.append(len(inputs)) or outputs(self, inputs))
    table = cohort(4800)
    training = {"algorithm": "fedavg", "rounds": 3}
    result = hanse.simulate(study(table, model={"name": "mlp"}, training=training), workers=1)
    held_out = table[table.fold == "test"]
    assert sorted(rows for rows in passes if rows > 250) == sorted([*held_out.site.value_counts()] * 3)
    sick = np.asarray(result.model.predict(held_out)["probability_1"])
    loss = -np.log(np.where(held_out.sick, sick, 1 - sick)).mean()
    assert result.record.rounds[-1].scores["loss"].value == pytest.approx(loss, rel=1e-5)
