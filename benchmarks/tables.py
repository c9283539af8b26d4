"""Whole commands on tables, against pandas and scikit-learn on the pooled file. Run: python -m benchmarks.tables"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.real_studies import DATA

HANSE = [sys.executable, "-m", "hanse"]
POOLED = """
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

table = pd.read_csv("pooled.csv")
target = table.pop("y")
train, test, train_target, test_target = train_test_split(table, target, test_size=0.2, random_state=0)
fit = make_pipeline(StandardScaler(), LogisticRegression()).fit(train, train_target)
print(roc_auc_score(test_target, fit.decision_function(test)))
"""


def seconds(commands, folder, repeats):
    """Medians. The commands take turns, so that a change in the machine's load hits them alike."""

    def once(command):
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start

    times = [[once(command) for command in commands] for _ in range(repeats)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def write_sites(folder, rows, columns):
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(4 * rows, columns)) + rng.normal(size=(4 * rows, 1))).round(4)
    log_odds = inputs @ rng.normal(0, columns**-0.5, columns)
    table = pl.DataFrame(inputs).with_columns(y=(rng.logistic(size=len(inputs)) < log_odds).astype(int))
    table.write_csv(folder / "pooled.csv")
    for site in range(4):
        table.slice(site * rows, rows).write_csv(folder / f"{site}.csv")
    sites = "".join(f'site-{site} = "{site}.csv"\n' for site in range(4))
    (folder / "large.toml").write_text(f'[data]\ntarget = "y"\n[simulation]\nbaselines = false\n[sites]\n{sites}')


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=250_000, help="at each of four sites")
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = {"--help": ["--help"], "demo": ["demo"]}
        if DATA.is_dir():
            for file in [Path(__file__).parents[1] / "examples" / "heart.toml", *DATA.glob("heart-disease/*.data")]:
                shutil.copy(file, folder)
            small["simulate heart.toml"] = ["simulate", "heart.toml", "--out", "heart"]
        commands = [[*HANSE, *arguments] for arguments in small.values()]
        for label, taken in zip(small, seconds(commands, folder, options.repeats), strict=True):
            print(f"hanse {label}: {taken:.2f} s")

        write_sites(folder, options.rows, options.columns)
        commands = [[*HANSE, "simulate", "large.toml", "--out", "large"], [sys.executable, "-c", POOLED]]
        ours, pooled = seconds(commands, folder, options.repeats)
        print(f"4 sites x {options.rows:,} rows x {options.columns} columns: {ours:.2f} s", end="; ")
        print(f"pandas and scikit-learn: {pooled:.2f} s; ratio {ours / pooled:.2f}")


if __name__ == "__main__":
    main()
