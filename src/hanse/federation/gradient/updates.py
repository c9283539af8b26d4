"""The form in which a model's update travels."""

import heapq
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta, Struct

from hanse.arrays import Array, Named
from hanse.data.schema import FEWEST_SITES
from hanse.federation.holdings import UNSENT
from hanse.secure.encoding import Field, Fields, Kind
from hanse.study.settings import Settings

if TYPE_CHECKING:
    from hanse.models.network import Network

CHANGE = "change of "
MOST_VALUES_IN_64_BITS = 1 << 18  # A larger model's traffic matters more than bits beyond float32's.
FEWEST_COARSE_VALUES = 256  # A shorter array, such as a bias, would save next to nothing.
MOST_BITS = 32

Bits = dict[str, Annotated[int, Meta(ge=8, le=MOST_BITS)]]  # By array, for those that are rounded coarsely.


class Form(Struct, frozen=True):
    """Of one of the model's arrays."""

    shape: tuple[int, ...]
    is_float32: bool


def forms_of(weights: Named) -> dict[str, Form]:
    return {name: Form(weight.shape, weight.dtype == np.float32) for name, weight in weights.items()}


def coarse_arrays(network: "Network", settings: Settings) -> list[str]:
    """Never buffers: no gradient would mend what rounding does to a variance or a fixed table."""
    if settings.federation.update_bits is None:
        return []
    return [name for name, weight in network.trainable.items() if weight.numel() >= FEWEST_COARSE_VALUES]


def bits_for(arrays: list[str], settings: Settings, influences: Iterable[float]) -> Bits:
    """Under masks, unequal sites get more: if all but the largest rounded to zero, the sum would be that site's own."""
    if not arrays or (bits := settings.federation.update_bits) is None:
        return {}
    largest = heapq.nlargest(FEWEST_SITES, influences)
    more = int(math.log2(largest[0] / largest[-1])) if settings.security.aggregation != "none" else 0
    return dict.fromkeys(arrays, min(bits + more, MOST_BITS))


def are_bits_approved(bits: Bits, network: "Network", settings: Settings) -> bool:
    least = settings.federation.update_bits or 0
    return list(bits) == coarse_arrays(network, settings) and all(own >= least for own in bits.values())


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
