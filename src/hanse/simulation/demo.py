"""An example study on data that scikit-learn ships, with two corrupted sites to find."""

from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer

from hanse.errors import InputError
from hanse.files import write_atomically

SITE_ROWS = {"site-1": 125, "site-2": 120, "site-3": 115, "site-4": 110, "site-5": 99}

_STUDY = """\
# Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian, 1995. CC BY 4.0.
# The patients are real and come from one hospital. Here they are dealt at random to five sites.
name = "Breast cancer diagnosis"

[data]
target = "diagnosis"
test_fraction = 0.3

[federation]
weighting = "learned"  # Sites whose data disagree with the rest lose their weight. "size" is plain averaging.

# The files are sound. The simulation inverts these sites' diagnoses as it reads them, except in the test rows.
[[simulation.corruption]]
sites = ["site-2", "site-4"]
mode = "flip-labels"

[sites]
"""


def write_demo_study(folder: Path) -> Path:
    data, folder = load_breast_cancer(), folder / "study"
    table = pl.DataFrame(data.data, schema=data.feature_names.tolist(), orient="row")
    table = table.with_columns(diagnosis=pl.Series(data.target_names[data.target]))
    dealt = np.split(np.random.default_rng(0).permutation(len(table)), np.cumsum(list(SITE_ROWS.values()))[:-1])
    files = {f"{site}.csv": table[rows].write_csv() for site, rows in zip(SITE_ROWS, dealt, strict=True)}
    files["study.toml"] = _STUDY + "".join(f'{site} = "{site}.csv"\n' for site in SITE_ROWS)
    for name, text in files.items():
        path = folder / name
        if path.is_file() and path.read_bytes() != text.encode():
            raise InputError("The demo would overwrite this file. Choose another --out.", file=str(path))
    for name, text in files.items():
        write_atomically(folder / name, text.encode())
    return folder / "study.toml"
