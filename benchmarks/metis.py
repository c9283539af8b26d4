"""METIS's table: what nine policies cost to reach a target on five fast and five slow sites, in virtual time.

Run: python -m benchmarks.metis [--scale small | cifar10 | cifar100]
"""

import argparse
import multiprocessing
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl
import torch

import hanse
from hanse.federation.coordinator import coordinate
from hanse.federation.remote import Past, RemoteSites
from hanse.federation.requests import RoundDone
from hanse.plan.plan import Plan
from hanse.processes import keep_freed_memory
from hanse.secure.encoding import NotFiniteError
from hanse.simulation.driver import Driver
from hanse.simulation.engine import ThisMachine
from hanse.simulation.workers import cores
from tests.support import DATA

WATTS = [180, 90]


class Scale(NamedTuple):
    folder: str
    share: float  # Of the training images. The batch shrinks alike, so an epoch has as many batches.
    data: dict
    model: dict
    rate: float
    momentum: float
    batch_seconds: list[float]
    epochs: float  # Semi-sync's lambda.
    classes: tuple[int, int]  # At a site, in the two non-IID settings.
    targets: tuple[float, float, float]
    most_iterations: int


_AUGMENTED = {"augment": ["crop", "flip", "jitter"]}
_SMALL = {"image_size": 16, "augment": ["crop", "flip"]}, {"name": f"{Path(__file__).with_name('small_cnn.py')}:build"}
_RESNET = {"name": "resnet", "depth": 50}
SCALES = {
    "small": Scale("cifar10", 0.2, *_SMALL, 0.02, 0.75, [0.03, 0.3], 2, (5, 3), (0.5, 0.4, 0.4), 250_000),
    "cifar10": Scale(
        "cifar10", 1, _AUGMENTED, {"name": "cnn"}, 0.05, 0.75, [0.03, 0.3], 2, (5, 3), (0.75, 0.6, 0.6), 300_000
    ),
    "cifar100": Scale("cifar100", 1, _AUGMENTED, _RESNET, 0.1, 0.9, [0.06, 2.0], 1, (50, 50), (0.4, 0.3, 0.3), 600_000),
}


def data_settings(scale):
    return {
        "Uniform, IID": {},
        f"Skewed, non-IID({scale.classes[0]})": {"sizes": "skewed", "classes_per_site": scale.classes[0]},
        f"Power law, non-IID({scale.classes[1]})": {"sizes": "power-law", "classes_per_site": scale.classes[1]},
    }


def policies(scale):
    """For each, its [federation] and [training]."""
    optimizers = {"SGD": {}, "momentum": {"momentum": scale.momentum}, "FedProx": {"algorithm": "fedprox", "mu": 0.001}}
    schedules = {"Sync": {}, "Semi-sync": {"schedule": "semi-sync", "lambda": scale.epochs}}
    mixings = {"FedRec": "recency", "AsyncFedAvg": "size", "FedAsync": "staleness"}
    return {
        **{
            f"{name}, {how}": (own, training) for how, training in optimizers.items() for name, own in schedules.items()
        },
        **{name: ({"schedule": "async", "weighting": own}, optimizers["momentum"]) for name, own in mixings.items()},
    }


def study(scale, train_file, split, federation, training):
    files = {"file": train_file, "test_file": DATA / scale.folder / "test.parquet"}
    local = {"local_epochs": 4, "batch_size": round(100 * scale.share), "learning_rate": scale.rate}
    return hanse.Study(
        data={"target": "label", "task": "classification", "image": "image", **scale.data},
        simulation={**files, "sites": 10, "batch_seconds": scale.batch_seconds, "watts": WATTS, **split},
        model=scale.model,
        training={"algorithm": "fedavg", "rounds": 1000, **local, **training},
        federation={"deadline": 1e6, **federation},
        security={"aggregation": "none" if federation.get("schedule") == "async" else "masked"},
    )


class _FarEnoughError(Exception):
    pass


def run_to(target, scale, *arguments):
    """The accuracies by round, and the costs. `hanse compare` gives the same, but trains on past the target."""
    torch.set_num_threads(1)
    keep_freed_memory()
    plan, accuracies = Plan(study(scale, *arguments)), []
    with closing(ThisMachine(plan, 1, None, lambda _: None)) as engine:
        driver = Driver(engine, plan.settings)

        def observe(event):
            if isinstance(event, RoundDone):
                accuracies.append(event.scores["accuracy"].value if event.scores else 0.0)
                if accuracies[-1] >= target or driver.accounts.total().iterations >= scale.most_iterations:
                    raise _FarEnoughError

        with suppress(_FarEnoughError, NotFiniteError):
            driver.drive(coordinate(plan, RemoteSites(engine.names, plan.scheme, Past(), False)), observe)
        return accuracies, driver.accounts.costs()


def row(policy, target, accuracies, costs, first):
    total, sites = costs.total, list(costs.sites.values())
    if max(accuracies, default=0) < target:
        return f"| {policy} | not reached: {max(accuracies, default=0):.3f} at best |" + " |" * 8
    fast, slow = (sum(site.iterations for site in sites[start::2]) for start in (0, 1))
    seconds = (total.parallel_seconds, total.busy_seconds, total.idle_seconds)
    figures = [len(accuracies), fast, slow, *seconds, total.updates, total.busy_joules / 1000]
    factor = f"{first.busy_joules / total.busy_joules:.1f}" if first else ""
    return f"| {policy} | " + " | ".join(f"{figure:,.0f}" for figure in figures) + f" | {factor} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", choices=SCALES, default="small")
    scale, began = SCALES[parser.parse_args().scale], time.monotonic()
    at_once = 1 if torch.cuda.is_available() else cores()
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(at_once) as pool:
        images, train_file = pl.read_parquet(DATA / scale.folder / "train.parquet"), Path(folder) / "train.parquet"
        kept = pl.int_range(pl.len()).over("label") < scale.share * pl.len().over("label")
        images.filter(kept).write_parquet(train_file)
        blocks = {
            (name, target): {
                policy: pool.apply_async(run_to, (target, scale, train_file, split, *tables))
                for policy, tables in policies(scale).items()
            }
            for (name, split), target in zip(data_settings(scale).items(), scale.targets, strict=True)
        }
        for (name, target), runs in blocks.items():
            print(f"\n{name}, to an accuracy of {target}\n")
            print("| Policy | Rounds | Fast | Slow | Time | Busy | Idle | Updates | Busy kJ | EF |")
            accuracies, costs = next(iter(runs.values())).get()
            first = costs.total if max(accuracies) >= target else None
            for policy, run in runs.items():
                print(row(policy, target, *run.get(), first), flush=True)
    print(f"\n{(time.monotonic() - began) / 60:.0f} minutes")


if __name__ == "__main__":
    main()
