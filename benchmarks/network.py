"""Rounds over real processes on loopback, with mutual TLS, logs and checkpoints.

Run: python -m benchmarks.network flower | latency | memory | large
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.side_by_side import run_peer
from tests.network.federation import COORDINATOR, Federation, write_study

# As on Flower's side, nothing is trained, and a site adds a little to every value.
MODEL = """
import os
import torch

class Payload(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(1))
        for index in range(100):
            self.register_buffer(f"tensor{{index}}", torch.randn({size}))

    def forward(self, inputs):
        for tensor in self.buffers() if self.training else ():
            tensor.add_((os.getpid() % 9973 + 1) * 1e-7)
        return inputs[:, 0] + self.bias

def build():
    return Payload()
"""


def payload_study(folder, parameters, sites, rounds, aggregation):
    (folder / "payload.py").write_text(MODEL.format(size=parameters // 100))
    rng = np.random.default_rng(0)
    for site in range(sites):
        np.savetxt(folder / f"{site}.csv", rng.normal(size=(20, 2)), delimiter=",", header="x,y", comments="")
    (folder / "study.toml").write_text(
        "[data]\ntarget = 'y'\ntest_fraction = 0\n[model]\nname = 'payload.py:build'\n"
        f"[training]\nrounds = {rounds}\nlocal_steps = 1\n[security]\naggregation = '{aggregation}'\n[sites]\n"
        + "".join(f"s{site} = '{site}.csv'\n" for site in range(sites))
    )
    return folder / "study.toml"


def memory_of(process, key):
    """In MiB."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) >> 10 for line in lines if line.startswith(key)), 0)


def measure(study):
    """The median round after the first, the coordinator's peak memory, and its memory as the rounds went."""
    with Federation(study) as run:
        run.serve()
        run.join_all()
        peak, by_round = 0, {}
        while run.is_running(COORDINATOR):
            peak = max(peak, memory_of(run.processes[COORDINATOR], "VmHWM"))
            by_round.setdefault(run.output(COORDINATOR).count("\nRound "), peak)
            time.sleep(0.25)
        run.finish(seconds=600)
        ends = [done["seconds"] for done in run.result()["rounds"]]
    return statistics.median(np.diff(ends)) if len(ends) > 1 else ends[0], peak, by_round


def measure_payload(parameters=10_000_000, sites=4, rounds=10, aggregation="none"):
    with tempfile.TemporaryDirectory() as folder:
        return measure(payload_study(Path(folder), parameters, sites, rounds, aggregation))


def flower():
    for _ in range(3):
        peer = run_peer("flwr", "flower_legacy_w3.py")
        print(f"Flower's start_server, no TLS: {peer['steady_s']:.3f} s a round, {peer['server_mib']} MiB")
        for aggregation in ("none", "masked"):
            seconds, peak, _ = measure_payload(aggregation=aggregation)
            print(f"  Hanse, {aggregation}: {seconds:.3f} s ({peer['steady_s'] / seconds:.1f}x), {peak} MiB")


def latency():
    with tempfile.TemporaryDirectory() as folder:
        tables = "[training]\nalgorithm = 'fedavg'\nrounds = 200\nlocal_steps = 1\n"
        print(f"A small model, masked and scored: {1000 * measure(write_study(Path(folder), tables))[0]:.0f} ms")


def memory():
    for sites in (4, 32):
        seconds, peak, _ = measure_payload(sites=sites, rounds=4)
        print(f"{sites} sites: {peak} MiB, {seconds:.2f} s a round")
    _, peak, by_round = measure_payload(rounds=200)
    shown = {number: max(mib for done, mib in by_round.items() if done <= number) for number in (10, 100, 199)}
    print(f"Peak MiB by round, 4 sites: {shown}; with the end of the run: {peak}")


def large():
    seconds, peak, _ = measure_payload(parameters=625_000_000, sites=2, rounds=1, aggregation="masked")
    print(f"2.5 GB, 2 sites, masked: one round done {seconds:.0f} s after the start, {peak} MiB at the coordinator")


if __name__ == "__main__":
    benchmarks = {run.__name__: run for run in (flower, latency, memory, large)}
    parser = argparse.ArgumentParser()
    parser.add_argument("benchmark", choices=benchmarks)
    benchmarks[parser.parse_args().benchmark]()
