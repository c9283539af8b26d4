"""The array types that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Named = dict[str, Array]


def inner_product(one: Named, other: Named) -> float:
    """Over the first's names. Not by BLAS, whose threads go on spinning and slow torch's several times over."""
    return float(sum(np.multiply(own, other[name], dtype=np.float64).sum() for name, own in one.items()))
