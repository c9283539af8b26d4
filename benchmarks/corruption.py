"""Corrupted sites, and the weightings that should withstand them.

Run: python -m benchmarks.corruption fashion cifar real cost
"""

import argparse
import multiprocessing
import time

import numpy as np
import pandas as pd
import torch

import hanse
from benchmarks import real_studies as real
from benchmarks.images import cifar10, fashion_mnist, study
from benchmarks.small_cnn import build
from hanse.simulation.sources import site_samples
from hanse.simulation.workers import cores

SEEDS = range(3)
IMAGES = {"fashion": (fashion_mnist, 20_000, {"name": "mlp", "hidden": [48]}), "cifar": (cifar10, 10_000, build)}
TRAINING = {"rounds": 20, "learning_rate": 0.02, "momentum": 0.75}
SHUFFLED, FLIPPED = {"mode": "shuffle-labels"}, {"mode": "flip-labels", "from": 0, "to": 2}
CASES = {
    "IID, clean": ({}, None, 0),
    "Power law, clean": ({"sizes": "power-law"}, None, 0),
    "Three classes a site, clean": ({"classes_per_site": 3}, None, 0),
    **{f"{n} {name}": ({}, how, n) for name, how in (("shuffled", SHUFFLED), ("flipped", FLIPPED)) for n in (3, 5, 6)},
}
METHODS = {
    "FedAvg": {},
    "Clean sites alone": {},
    "DVW": {"federation": {"weighting": "validation"}, "security": {"evaluation": "plain"}},
    "Learned": {"federation": {"weighting": "learned"}},
}


def image_study(name, case, method, seed):
    (images, rows, model), (split, how, count) = IMAGES[name], CASES[case]
    corruption = [{"sites": [f"site-{n + 1}" for n in range(count)], **how}] if how else []
    tables = {"seed": seed, "model": model, "training": TRAINING, **METHODS[method]}
    whole = study(images, rows, simulation={**split, "corruption": corruption}, **tables)
    if method != "Clean sites alone":
        return whole
    # The very rows that the clean sites have in the other runs, and all the test rows.
    clean, (inputs, labels), test = list(site_samples(whole, lambda _: None))[count:], images("train"), images("test")
    tests = np.array_split(np.arange(len(test[1])), len(clean))
    sites = {
        site: {
            "file": (inputs[own.tensors.rows], labels[own.tensors.rows]),
            "test_file": (test[0][part], test[1][part]),
        }
        for (site, own, _), part in zip(clean, tests, strict=True)
    }
    return hanse.Study(data={"task": "classification"}, sites=sites, simulation={"baselines": False}, **tables)


def accuracy_and_suspects(*which):
    torch.set_num_threads(1)
    result = hanse.simulate(image_study(*which).changed({"training.evaluate_every": 1000}), workers=1)
    return result.metrics["accuracy"], [int(site.removeprefix("site-")) for site in result.record.suspects]


def images(name, methods=METHODS, cases=CASES):
    with multiprocessing.get_context("spawn").Pool(cores()) as pool:
        runs = {
            (case, method): [pool.apply_async(accuracy_and_suspects, (name, case, method, seed)) for seed in SEEDS]
            for case in cases
            for method in methods
            if CASES[case][1] or method != "Clean sites alone"
        }
        print(f"| {name} | {' | '.join(methods)} | Corrupted sites named | Others named |")
        for case in cases:
            outcomes = {method: [run.get() for run in runs.get((case, method), [])] for method in methods}
            means = [f"{np.mean([accuracy for accuracy, _ in own]):.3f}" if own else "" for own in outcomes.values()]
            named, count = np.array([site for _, sites in outcomes["Learned"] for site in sites]), CASES[case][2]
            rightly = f"{np.sum(named <= count)} of {count * len(SEEDS)}" if count else ""
            print(f"| {case} | {' | '.join(means)} | {rightly} | {np.sum(named > count)} |", flush=True)


def fashion():
    images("fashion")


def cifar():
    images("cifar")


def without(whole, site):
    """The metrics on all sites' test rows, if that site has none to train on."""
    column, table = whole.settings.simulation.site_column, pd.read_csv(whole.to_divide.file)
    lines = np.concatenate(list(real.lines_held_out(whole).values()))
    table["fold"] = np.where(np.isin(table.index + 2, lines), "test", "train")
    others = table[(table[column] != site) | (table.fold == "test")]
    others = others.replace({column: {site: next(name for name in table[column] if name != site)}})
    changes = {"simulation.file": others, "data.split": "fold", "simulation.baselines": False}
    return hanse.simulate(whole.changed(changes)).metrics


def real_sites():
    cases = [
        (real.flamby_heart, "auc", "hungarian", {"mode": "flip-labels"}),
        (real.flamby_heart, "auc", "cleveland", {"mode": "flip-labels"}),
        (lambda: real.brain_age("abide1"), "mae", "NYU", {"mode": "wrong-unit", "factor": 12}),
    ]
    for make, metric, site, how in cases:
        for seed in SEEDS:
            spoilt = make().changed({"seed": seed, "simulation.corruption": [{"sites": [site], **how}]})
            plain = hanse.simulate(spoilt.changed({"simulation.baselines": False})).metrics[metric]
            learned = hanse.simulate(spoilt.changed({"federation.weighting": "learned", "simulation.baselines": False}))
            clean = hanse.simulate(
                make().changed({"seed": seed, "federation.weighting": "learned", "simulation.baselines": False})
            )
            print(
                f"{site}, seed {seed}: {metric} {plain:.3f} by size, {learned.metrics[metric]:.3f} learned, "
                f"{without(make().changed({'seed': seed}), site)[metric]:.3f} by an exact fit without the site; names "
                f"{list(learned.record.suspects)}. "
                f"Uncorrupted: {clean.metrics[metric]:.3f}, names {list(clean.record.suspects)}"
            )


def cost():
    """Masked and scored each round, as by default, over all 20 rounds."""
    for name, (source, rows, model) in IMAGES.items():
        for sites in (10, 100):
            seconds = {"size": [], "learned": []}
            for _ in SEEDS:
                for weighting, times in seconds.items():
                    stamps = []
                    own = study(
                        source,
                        rows,
                        sites=sites,
                        model=model,
                        training=TRAINING | {"rounds": 21},
                        federation={"weighting": weighting},
                    )
                    hanse.simulate(
                        own,
                        progress=lambda line, stamps=stamps: (
                            line.startswith("Round") and stamps.append(time.perf_counter())
                        ),
                    )
                    times.append((stamps[-1] - stamps[0]) / 20)
            plain, learned = map(np.median, seconds.values())
            print(
                f"{name}, {sites} sites: {plain:.3f} s by size, {learned:.3f} s learned, {learned / plain:.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    benchmarks = {"fashion": fashion, "cifar": cifar, "real": real_sites, "cost": cost}
    parser = argparse.ArgumentParser()
    parser.add_argument("benchmarks", choices=benchmarks, nargs="+")
    for chosen in parser.parse_args().benchmarks:
        benchmarks[chosen]()
