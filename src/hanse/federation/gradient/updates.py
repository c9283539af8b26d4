"""The form in which a model's update travels."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec import Struct

from hanse.arrays import Array, Named
from hanse.federation.holdings import UNSENT
from hanse.secure.encoding import Field, Fields, Kind

if TYPE_CHECKING:
    from hanse.models.network import Network

CHANGE = "change of "
MOST_VALUES_IN_64_BITS = 1 << 18  # A larger model's traffic matters more than bits beyond float32's.
FEWEST_COARSE_VALUES = 256  # A shorter array, such as a bias, would save next to nothing.

Bits = dict[str, Literal[8, 16]]  # By array, for those that are rounded coarsely.


class Form(Struct, frozen=True):
    """Of one of the model's arrays."""

    shape: tuple[int, ...]
    is_float32: bool


def forms_of(weights: Named) -> dict[str, Form]:
    return {name: Form(weight.shape, weight.dtype == np.float32) for name, weight in weights.items()}


def coarse_arrays(network: "Network", bits: Literal[8, 16] | None) -> Bits:
    """Never buffers: no gradient would mend what rounding does to a variance or a fixed table."""
    if bits is None:
        return {}
    return {name: bits for name, weight in network.trainable.items() if weight.numel() >= FEWEST_COARSE_VALUES}


def update_fields(prefix: str, forms: dict[str, Form], bits: Bits, guess: float, is_running: bool = False) -> Fields:
    """If it `is_running`, the update is a term of a total that is kept, so all rounding is fed back."""
    is_large = sum(math.prod(form.shape) for form in forms.values()) > MOST_VALUES_IN_64_BITS
    narrow = Kind.RUNNING if is_running else Kind.COMPACT
    return {
        prefix + name: Field(
            narrow if is_large and form.is_float32 else Kind.SCALED,
            form.shape,
            guess,
            bits.get(name),
            is_running or name in bits,
        )
        for name, form in forms.items()
    }


def with_unsent(update: Named, carried: Named, factor: float = 1.0) -> Named:
    """Error feedback: what rounding took from the last update goes with this one."""
    return {
        name: values + factor * carried[UNSENT + name] if UNSENT + name in carried else values
        for name, values in update.items()
    }


def scaled(change: Array, share: float) -> Array:
    """In place where it can be, since the change may be as large as memory allows."""
    result: Array = np.multiply(change, share, out=change if change.dtype.kind == "f" else None)
    return result
