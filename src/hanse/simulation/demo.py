"""An example study on data that scikit-learn ships."""

from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer

from hanse.errors import InputError
from hanse.files import write_atomically

SITE_ROWS = {"site-1": 250, "site-2": 150, "site-3": 90, "site-4": 50, "site-5": 29}

_STUDY = """\
# Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian, 1995. CC BY 4.0.
# The patients are real and come from one hospital. Here they are dealt at random to five sites.
name = "Breast cancer diagnosis"

[data]
target = "diagnosis"
test_fraction = 0.3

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
        write_atomically(path, text.encode())
    return folder / "study.toml"
