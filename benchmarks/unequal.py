"""Unequal sites on Fashion-MNIST.

Run: python -m benchmarks.unequal processes bits correction scaffold fairness
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import hanse
from benchmarks.images import fashion_mnist, study
from tests.network.federation import Federation

SEEDS = range(3)
MLP = {"name": "mlp", "hidden": [48]}
NON_IID = {
    "two classes a site": {"classes_per_site": 2},
    "skewed, five classes": {"sizes": "skewed", "classes_per_site": 5},
    "power law, three classes": {"sizes": "power-law", "classes_per_site": 3},
    "Dirichlet 0.3": {"dirichlet": 0.3},
}
# A batch takes as long as the site is told, so that four sites on two cores do not slow one another.
PACED_MODEL = """
import os
import time
import torch

class Paced(torch.nn.Sequential):
    def forward(self, inputs):
        time.sleep(float(os.environ.get("BATCH_SECONDS", 0)) * self.training)
        return super().forward(inputs)

def build(inputs, outputs):
    return Paced(torch.nn.Linear(inputs, 48), torch.nn.ReLU(), torch.nn.Linear(48, outputs))
"""


def simulate(seed, training=None, model=MLP, **tables):
    training = {"batch_size": 50, **(training or {})}
    return hanse.simulate(study(fashion_mnist, 10_000, seed=seed, model=model, training=training, **tables))


def first_round_at(accuracy, rounds):
    return next((done for done in rounds if done["metrics"].get("accuracy", 0) >= accuracy), None)


def processes(target=0.8):
    inputs, labels = fashion_mnist("train")
    table = pl.DataFrame(inputs[:5000].round(2), orient="row").with_columns(label=labels[:5000])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "paced.py").write_text(PACED_MODEL)
        for site in range(4):
            table[site::4].write_csv(folder / f"s{site}.csv")
        (folder / "study.toml").write_text(
            "[data]\ntarget = 'label'\nfeatures = ['*']\n[model]\nname = 'paced.py:build'\n"
            "[training]\nbatch_size = 50\nlearning_rate = 0.02\n[sites]\n"
            + "".join(f"s{site} = 's{site}.csv'\n" for site in range(4))
        )
        for schedule, rounds in (("sync", 16), ("semi-sync", 12), ("async", 8)):
            changes = [f"federation.schedule={schedule}", f"training.rounds={rounds}"]
            changes += ["training.local_epochs=4"] * (schedule != "semi-sync")
            with Federation(folder / "study.toml", folder / schedule, changes) as run:
                run.serve()
                for site in run.sites:
                    run.join(site, BATCH_SECONDS="0.1" if site == "s3" else "0.0095", OMP_NUM_THREADS="1")
                run.finish(seconds=600)
            result = run.result()
            reached, costs = first_round_at(target, result["rounds"]), result["costs"]
            paces = [site["cost"]["busy_seconds"] / site["cost"]["iterations"] for site in result["sites"].values()]
            print(
                f"{schedule}: idle {costs['idle_seconds'] / (4 * costs['parallel_seconds']):.1%}, accuracy {target} "
                + (f"after {reached['cost']['parallel_seconds']:.1f} s" if reached else "not reached")
                + f", {result['metrics']['accuracy']:.3f} at the end; s3 is {paces[3] / paces[0]:.1f} times slower"
            )


def bits():
    model = {"name": "mlp", "hidden": [1400]}  # Large enough that full updates take 32 bits a value, not 64.
    for name, split in {"IID": {}, "three classes a site": {"classes_per_site": 3}}.items():
        for aggregation in ("none", "masked"):
            tables = {"model": model, "simulation": split, "security": {"aggregation": aggregation}}
            full = [simulate(seed, **tables) for seed in SEEDS]
            for count in (16, 8):
                coarse = [simulate(seed, federation={"update_bits": count}, **tables) for seed in SEEDS]
                pairs = list(zip(full, coarse, strict=True))
                saving = min(one.costs["bytes_up"] / other.costs["bytes_up"] for one, other in pairs)
                loss = max(one.metrics["accuracy"] - other.metrics["accuracy"] for one, other in pairs)
                print(f"{name}, {aggregation}, {count} bits: {saving:.2f}x fewer bytes, {100 * loss:.2f} points lost")


def correction():
    for name, split in NON_IID.items():
        means = [
            statistics.mean(
                simulate(
                    seed,
                    simulation={**split, "batch_seconds": [0.03, 0.3]},
                    federation={"schedule": "semi-sync", "step_correction": corrects},
                ).metrics["accuracy"]
                for seed in SEEDS
            )
            for corrects in (False, True)
        ]
        print(f"{name}: accuracy {means[0]:.3f} without, {means[1]:.3f} with")


def scaffold(target=0.75):
    for algorithm in ("fedavg", "scaffold"):
        training = {"algorithm": algorithm, "learning_rate": 0.05, "rounds": 100}
        runs = [simulate(seed, training, simulation={"classes_per_site": 2}) for seed in SEEDS]
        print(
            algorithm, [(first_round_at(target, run.rounds) or {}).get("round") for run in runs], f"rounds to {target}"
        )


def fairness():
    for q in (0, 1, 3):
        tables = {"simulation": {"classes_per_site": 3, "test_file": None}, "federation": {"fairness": q}}
        runs = [simulate(seed, **tables) for seed in SEEDS]
        figures = [
            (r.metrics["accuracy"], r.fairness["worst"]["value"], r.fairness["standard_deviation"]) for r in runs
        ]
        print("q = {}: accuracy {:.3f}, worst site {:.3f}, deviation {:.3f}".format(q, *np.mean(figures, axis=0)))


if __name__ == "__main__":
    benchmarks = {run.__name__: run for run in (processes, bits, correction, scaffold, fairness)}
    parser = argparse.ArgumentParser()
    parser.add_argument("benchmarks", choices=benchmarks, nargs="+")
    for chosen in parser.parse_args().benchmarks:
        benchmarks[chosen]()
