"""The simulator against its peers, through hanse.simulate with plain torch modules.

Run: python -m benchmarks.simulation [w1 w2 w4 logistic untuned many]
Figures are the median seconds of a round after the first.
"""

import copy
import statistics
import sys
import time

import numpy as np
import psutil
import torch
from torch import nn

import hanse
from benchmarks.peers import workloads
from benchmarks.side_by_side import run_peer


def seconds_a_round(model, data, batch_size, rounds, aggregation="none", progress=lambda line: None, **federation):
    study = hanse.Study(
        data={"test_fraction": 0, "task": "classification"},
        sites={f"site-{number}": pair for number, pair in enumerate(data)},
        model=model,
        training={"rounds": rounds, "local_epochs": 1, "batch_size": batch_size, "learning_rate": workloads.LR},
        federation=federation,
        security={"aggregation": aggregation},
    )
    return statistics.median(np.diff([done["seconds"] for done in hanse.simulate(study, progress=progress).rounds]))


def ours(name, rounds):
    return seconds_a_round(workloads.make_model(name), workloads.data(name), workloads.SPECS[name].batch, rounds)


def report(label, seconds, peers):
    others = ", ".join(f"{peer} {taken:.3f} s" for peer, taken in peers.items())
    print(f"{label}: Hanse {seconds:.4f} s; {others}; {min(peers.values()) / seconds:.1f}x the fastest", flush=True)


def pfl(name):
    return min(run_peer("pfl", "pfl_w1_w2.py", name, threads)["steady_s"] for threads in (1, 2))


def w1():
    report("W1, 100 sites, MLP", ours("w1", 30), {"pfl": pfl("w1")})


def w2():
    flower = run_peer("flwr", "flower_w1_w2.py", "w2", 1)["steady_s"]
    report("W2, 10 sites, CNN", ours("w2", 5), {"pfl": pfl("w2"), "Flower": flower})


def logistic():
    report("Logistic, 100 sites", ours("logistic", 100), {"pfl": pfl("logistic")})


class Payload(nn.Module):
    """A million values that each site changes a little, with nothing to train, as on Flower's side."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(1, 2)
        for index in range(100):
            self.register_buffer(f"tensor{index}", torch.randn(10_000))

    def forward(self, inputs):
        if self.training:
            torch._foreach_add_(list(self.buffers()), float(inputs.mean()) * 1e-3)
        return self.head(inputs)


def w4():
    data = [(torch.randn(20, 1), torch.arange(20) % 2) for _ in range(10)]
    flower = run_peer("flwr", "flower_w4.py", "sim", "secagg", 5)["steady_s"]
    report("W4, masked, 10 sites x 1M", seconds_a_round(Payload(), data, 20, 20, "masked"), {"Flower": flower})


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(500, 48), nn.Linear(48, 4)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(48, 4, 96, batch_first=True), 2)

    def forward(self, tokens):
        return self.head(self.encoder(self.embedding(tokens)).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(12, 32, batch_first=True), nn.Linear(32, 4)

    def forward(self, series):
        return self.head(self.gru(series)[0][:, -1])


def plain_loop(model, data, batch_size, rounds, threads):
    torch.set_num_threads(threads)
    shared, local, ends = copy.deepcopy(model), copy.deepcopy(model), []
    for _ in range(rounds):
        state, total = shared.state_dict(), sum(len(targets) for _, targets in data)
        mean = {key: torch.zeros_like(value, dtype=torch.float32) for key, value in state.items()}
        for inputs, targets in data:
            local.load_state_dict(state)
            optimizer = torch.optim.SGD(local.parameters(), lr=workloads.LR)
            for batch, classes in zip(inputs.split(batch_size), targets.split(batch_size), strict=True):
                optimizer.zero_grad()
                nn.functional.cross_entropy(local(batch), classes).backward()
                optimizer.step()
            for key, value in local.state_dict().items():
                mean[key].add_(value, alpha=len(targets) / total)
        shared.load_state_dict(mean)
        ends.append(time.perf_counter())
    return statistics.median(np.diff(ends))


def untuned():
    normed = nn.Sequential(nn.Linear(60, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 4))
    cases = {
        "MLP with BatchNorm": (normed, lambda rows: torch.randn(rows, 60)),
        "Transformer": (Transformer(), lambda rows: torch.randint(500, (rows, 24))),
        "GRU": (Recurrent(), lambda rows: torch.randn(rows, 20, 12)),
    }
    for label, (model, inputs) in cases.items():
        data = [(inputs(rows), torch.arange(rows) % 4) for rows in range(104, 424, 16)]
        plain = min(plain_loop(model, data, 16, 4, threads) for threads in (1, 2))
        report(f"{label}, 20 unequal sites", seconds_a_round(model, data, 16, 6), {"plain loop": plain})


def many():
    model = nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 2))
    data = [(inputs, (inputs[:, 0] > 0).long()) for inputs in torch.randn(10_000, 40, 20)]
    for aggregation, taking_part in (("none", 100), ("none", 1000), ("none", 10_000), ("masked", 10_000)):
        began = time.perf_counter()
        seconds = seconds_a_round(model, data, 20, 5, aggregation, sites_per_round=taking_part)
        whole, memory = time.perf_counter() - began, []
        seconds_a_round(model, data, 20, 5, aggregation, note_memory(memory), sites_per_round=taking_part)
        print(
            f"{taking_part:,} of 10,000 sites, {aggregation}: {seconds:.3f} s a round, {whole:.0f} s in all", end="; "
        )
        print(f"MiB after each round, workers included: {memory}", flush=True)


def note_memory(memory):
    def note(line):
        if line.startswith("Round"):
            processes = [psutil.Process(), *psutil.Process().children()]
            memory.append(sum(process.memory_full_info().pss for process in processes) >> 20)

    return note


if __name__ == "__main__":
    benchmarks = {run.__name__: run for run in (w1, w2, w4, logistic, untuned, many)}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
