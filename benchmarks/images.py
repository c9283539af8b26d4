"""Public image sets as arrays, at half their size so that a benchmark fits two cores."""

import gzip
import io
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

import hanse
from tests.support import DATA

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's package dataset-fashion-mnist.


def _standardised(pixels):
    return ((pixels - pixels.mean()) / pixels.std()).astype(np.float32)


@cache
def fashion_mnist(part):
    """Rows of 14 x 14 pixels, and their labels."""
    stem = {"train": "train", "test": "t10k"}[part]
    pixels = np.frombuffer(
        gzip.decompress((FASHION / f"{stem}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
    )
    labels = np.frombuffer(gzip.decompress((FASHION / f"{stem}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return _standardised(pixels.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196)), labels.astype(np.int64)


@cache
def cifar10(part):
    """Images of 3 x 16 x 16 pixels, and their labels."""
    table = pl.read_parquet(DATA / "cifar10" / f"{part}.parquet")
    pixels = np.stack([np.asarray(Image.open(io.BytesIO(image)).reduce(2)) for image in table["image"]])
    labels = np.unique(table["label"].to_numpy(), return_inverse=True)[1]
    return _standardised(pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")), labels


def study(images, rows=None, test_rows=None, sites=10, **tables):
    """Over so many sites, from the first rows of each part."""
    train, test = (tuple(own[:count] for own in images(part)) for part, count in (("train", rows), ("test", test_rows)))
    simulation = {"file": train, "test_file": test, "sites": sites, "baselines": False, **tables.pop("simulation", {})}
    simulation = {key: value for key, value in simulation.items() if value is not None}
    return hanse.Study(data={"task": "classification", **tables.pop("data", {})}, simulation=simulation, **tables)
