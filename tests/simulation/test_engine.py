"""Batching and workers change the time that a simulation takes, and nothing else."""

import os
import subprocess
import sys
import tracemalloc

import pytest
import torch
from torch import nn

import hanse
from hanse.learning.gradient.batched import BatchedTrainer
from hanse.simulation.workers import Workers, can_fork
from tests.network.federation import write_study
from tests.support import cohort, study, weights_file

SIZES = (41, 40, 33, 17, 17, 6, 1)
needs_fork = pytest.mark.skipif(not can_fork(), reason="workers are forked on Linux with no GPU")


def tensor_study(model, inputs=6, sizes=SIZES, training=None, **tables):
    generator = torch.Generator().manual_seed(0)
    data = [torch.randn(size, inputs, generator=generator) + site / 20 for site, size in enumerate(sizes)]
    return hanse.Study(
        data={"test_fraction": 0},
        sites={f"s{site}": (x, x[:, :3].argmax(1)) for site, x in enumerate(data)},
        model=model,
        training={"rounds": 3, "batch_size": 8, "local_epochs": 2, "learning_rate": 0.05, **(training or {})},
        **tables,
    )


def mlp(inputs=6):
    return lambda: nn.Sequential(nn.Linear(inputs, 7), nn.Tanh(), nn.Linear(7, 3))


@pytest.fixture
def batches(monkeypatch):
    """The number of sites in each batch that is trained, beyond the trial of two, and whether by its first layer."""
    seen, train = [], BatchedTrainer.train

    def recorded(trainer, jobs, first):
        seen.extend([(len(jobs), first is not None)] * (len(jobs) > 2))
        return train(trainer, jobs, first)

    monkeypatch.setattr(BatchedTrainer, "train", recorded)
    return seen


def assert_agree(study):
    together, alone = (hanse.simulate(study, batched=batched, workers=1).model.state for batched in (None, False))
    torch.testing.assert_close(together, alone, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "training",
    [
        {},
        {"momentum": 0.9},
        {"optimizer": "adam", "learning_rate": 0.003},
        {"algorithm": "fedprox", "mu": 1.0},
        {"algorithm": "scaffold", "momentum": 0.5},
        {"algorithm": "fedadam", "local_epochs": None, "local_steps": 7},
    ],
    ids=str,
)
def test_every_local_algorithm_agrees_on_unequal_sites(training, batches):
    assert_agree(tensor_study({"name": mlp(), "l2": 0.01}, training=training))
    assert set(batches) == {(7, False)}


@pytest.mark.parametrize("target, data", [("sick", {}), ("pressure", {}), ("visits", {"task": "count"}), ("grade", {})])
def test_tables_agree_also_with_a_rate_for_each_site(target, data, batches):
    assert_agree(study(cohort(400), target, data, training={"algorithm": "scaffold", "rounds": 3}))
    assert set(batches) == {(4, False)}


class Wide(nn.Module):
    def __init__(self, skips):
        super().__init__()
        self.first, self.norm, self.last, self.skips = nn.Linear(150, 7), nn.LayerNorm(7), nn.Linear(7, 3), skips

    def forward(self, inputs):
        return self.last(self.norm(self.first(inputs)).relu()) + (inputs[:, :3] if self.skips else 0)


@pytest.mark.parametrize(
    "model, by_first_layer",
    [
        (mlp(150), True),
        (lambda: nn.Linear(150, 3, bias=False), True),
        (lambda: Wide(0), True),
        (lambda: Wide(1), False),
        (lambda: nn.Sequential(nn.Hardtanh(-50, 50), nn.Linear(150, 3)), False),
    ],
)
def test_a_wide_first_layer_is_not_copied_unless_the_inputs_are_used_elsewhere(model, by_first_layer, batches):
    assert_agree(tensor_study(model, 150))
    assert set(batches) == {(7, by_first_layer)}


@pytest.mark.parametrize("inputs", [6, 150])
@pytest.mark.parametrize("aggregation", ["none", "masked"])
def test_many_sites_agree_also_when_sampled(inputs, aggregation, batches):
    tables = {"security": {"aggregation": aggregation}, "federation": {"sites_per_round": 66}}
    assert_agree(tensor_study(mlp(inputs), inputs, SIZES * 10, **tables))
    assert set(batches) == {(66, inputs == 150)}


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, inputs):
        self.calls += self.training
        return super().forward(inputs)


class Centered(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs - inputs.mean(0))


@pytest.mark.parametrize(
    "model",
    [
        lambda: nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3)),
        lambda: nn.Sequential(nn.Dropout(0.1), nn.Linear(6, 3)),
        Counting,
        lambda: Centered(6, 3),
        {
            "name": mlp(),
            "loss": lambda outputs, classes: nn.functional.cross_entropy(outputs, classes, reduction="sum"),
        },
        {"name": mlp(), "loss": nn.CrossEntropyLoss(weight=torch.tensor([1.0, 5.0, 25.0]))},
    ],
    ids=["batch norm", "dropout", "a counter", "rows that mix", "a summed loss", "a weighted loss"],
)
def test_what_batching_would_change_is_trained_one_site_at_a_time(model, batches):
    assert_agree(tensor_study(model, sizes=SIZES[:-1]))
    assert not batches


@pytest.mark.parametrize(
    "loss", [nn.CrossEntropyLoss(label_smoothing=0.1), lambda outputs, classes: (outputs[:, 0] - classes) ** 2]
)
def test_a_loss_of_ones_own_is_batched_if_it_is_plain_or_for_each_row(loss, batches):
    assert_agree(tensor_study({"name": mlp(), "loss": loss}))
    assert batches


@pytest.mark.parametrize("sizes", [SIZES, SIZES * 10])
def test_a_batched_site_that_diverges_is_named_and_left_out(sizes):
    wild = tensor_study(lambda: nn.Linear(6, 3), sizes=sizes, security={"aggregation": "none"})
    wild.sources["s3"].file[0].mul_(1e37)
    result = hanse.simulate(wild)
    assert [list(done["missing"]) for done in result.rounds] == [["s3"]] * 3


@needs_fork
@pytest.mark.parametrize("algorithm", ["fedavg", "scaffold"])
def test_the_number_of_workers_changes_no_bit(algorithm, monkeypatch):
    started, start = [], Workers.__init__
    monkeypatch.setattr(
        Workers, "__init__", lambda self, crew, count: (started.append(count), start(self, crew, count))[1]
    )
    monkeypatch.setattr("hanse.simulation.engine.cores", lambda: 2)
    model = lambda: nn.Sequential(nn.Linear(6, 7), nn.Dropout(), nn.Linear(7, 3))  # noqa: E731
    own = tensor_study(model, training={"algorithm": algorithm}, federation={"sites_per_round": 5})
    assert len({weights_file(hanse.simulate(own, workers=count).model) for count in (1, 2, 3)}) == 1
    assert started == [2, 3]
    hanse.simulate(own.changed({"training.rounds": 1}))
    assert started == [2, 3]  # Too short a run to be worth any.


@needs_fork
def test_a_workers_error_and_its_death_are_explained(monkeypatch):
    monkeypatch.setattr("hanse.simulation.engine.cores", lambda: 2)
    parent = os.getpid()

    def failing(fail):
        def loss(outputs, classes):
            if os.getpid() != parent:
                fail()
            return nn.functional.cross_entropy(outputs, classes)

        return tensor_study({"name": mlp(), "loss": loss})

    with pytest.raises(hanse.InputError, match=r"site s\d.*failed in training.*ZeroDivisionError"):
        hanse.simulate(failing(lambda: 1 / 0), workers=2, batched=False)
    with pytest.raises(hanse.HanseError, match="worker process ended"):
        hanse.simulate(failing(lambda: os._exit(1)), workers=2, batched=False)


def test_memory_is_flat_over_rounds():
    held = []

    def note(line):
        held.extend([tracemalloc.get_traced_memory()[0]] * line.startswith("Round"))

    model = lambda: nn.Sequential(nn.Linear(6, 2000), nn.Linear(2000, 3))  # noqa: E731
    tracemalloc.start()
    try:
        sampled = tensor_study(model, training={"rounds": 40, "learning_rate": 1e-4}, federation={"sites_per_round": 4})
        hanse.simulate(sampled, progress=note, workers=1)
    finally:
        tracemalloc.stop()
    assert max(held[30:]) - max(held[:10]) < 160_000  # Two models' worth, over thirty rounds.


def test_mixed_precision_learns_and_keeps_float32_weights():
    full, mixed = (
        hanse.simulate(tensor_study(mlp(), training={"precision": own})).model.state for own in ("full", "mixed")
    )
    assert mixed["0.weight"].dtype == torch.float32 and not torch.equal(mixed["0.weight"], full["0.weight"])
    torch.testing.assert_close(mixed, full, atol=0.02, rtol=0)


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(hanse.InputError, match="no such GPU"):
        hanse.simulate(tensor_study(mlp(), training={"device": "cuda:99"}))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("batched", [None, False])
@pytest.mark.parametrize("inputs, algorithm", [(6, "scaffold"), (150, "fedavg")])
def test_a_gpu_gives_the_cpus_model(batched, inputs, algorithm):
    own = tensor_study(mlp(inputs), inputs, training={"algorithm": algorithm})
    on_gpu, on_cpu = (hanse.simulate(own.changed({"training.device": d}), batched=batched) for d in ("auto", "cpu"))
    torch.testing.assert_close(on_gpu.model.state, on_cpu.model.state, atol=1e-4, rtol=1e-3)


def test_the_trial_does_not_depend_on_the_studys_rate_or_on_meeting_a_rare_class(batches):
    hanse.simulate(tensor_study(lambda: Centered(6, 3), training={"learning_rate": 1e-9}))
    one_class_first = tensor_study({"name": mlp(), "loss": nn.CrossEntropyLoss(weight=torch.tensor([1.0, 5.0, 25.0]))})
    one_class_first.sources["s0"].file[1].zero_()
    hanse.simulate(one_class_first)
    assert not batches


def test_a_sped_up_convolutional_model_takes_plain_torchs_step():
    torch.manual_seed(0)
    layers = [
        nn.Unflatten(1, (2, 5, 5)),
        nn.Conv2d(2, 3, 2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(12, 3),
    ]
    plain = nn.Sequential(*layers)
    own = tensor_study(plain, 50, training={"rounds": 1, "local_epochs": 1, "batch_size": 100})
    found = hanse.simulate(own).model
    inputs, classes = (torch.cat(part) for part in zip(*(source.file for source in own.sources.values()), strict=True))
    nn.functional.cross_entropy(plain(inputs), classes).backward()
    torch.testing.assert_close(
        found.state, {name: (p - 0.05 * p.grad).detach() for name, p in plain.named_parameters()}
    )
    assert list(map(type, found.module)) == list(map(type, plain))


def test_a_module_that_cannot_take_channels_last_still_trains():
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.head = nn.Conv2d(2, 4, 2), nn.Linear(16, 3)

        def forward(self, inputs):
            return self.head(self.convolution(inputs.view(-1, 2, 3, 3)).view(len(inputs), -1))

    assert_agree(tensor_study(Viewing, 18))


def test_a_killed_simulation_goes_on_to_the_same_model(tmp_path):
    study_file = write_study(
        tmp_path, "[training]\nalgorithm = 'scaffold'\nrounds = 20\n[simulation]\nbaselines = false\n"
    )
    script = (
        "import hanse, hanse.simulation.resume as resume, os\n"
        "resume.SECONDS_BETWEEN_SAVES, resume.MOST_SHARE_OF_TIME = 0, 1e9\n"
        "hanse.simulate('study.toml', 'run', progress=lambda line: line.startswith('Round 12 ') and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    lines, whole = [], hanse.simulate(study_file)
    resumed = hanse.simulate(study_file, tmp_path / "run", progress=lines.append)
    assert "went on after round 12" in resumed.notes[-1] and sum(line.startswith("Round") for line in lines) == 9
    assert weights_file(resumed.model) == weights_file(whole.model)
    assert [done["metrics"] for done in resumed.rounds] == [done["metrics"] for done in whole.rounds]
    assert not list(tmp_path.glob("run/state/simulation-*"))
