"""Named arrays as blocks of integers whose sum over sites cannot overflow unnoticed."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import NamedTuple

import numpy as np

from hanse.arrays import Array, Named
from hanse.errors import HanseError, ProtocolError
from hanse.secure import scales
from hanse.secure.groups import Signed
from hanse.secure.streams import BLOCK_BYTES, Stream

EXACT_FRACTION_BITS = 1074  # The smallest float64 is 2^-1074.
EXACT_BITS = 2144  # With 1024 bits for the largest one, a sign, and room for 2^45 sites.
MOST_COUNT = 2.0**46  # Leaves room for 2^17 sites.
MOST_SITES_IN_32_BITS = 63


class Kind(Enum):
    COUNT = "whole numbers"
    RESIDUE = "words that are meant to wrap modulo 2^64"
    EXACT = "any float64, summed without rounding"
    SCALED = "floats in 64-bit fixed point"
    COMPACT = "float32 values in 32-bit fixed point, where there are few enough sites"


_DTYPES = {Kind.COUNT: np.int64, Kind.RESIDUE: np.int64, Kind.COMPACT: np.float32}
_LIMITS = {Kind.RESIDUE: math.inf, Kind.COUNT: MOST_COUNT}


class Field(NamedTuple):
    """One array of a sum. `magnitude` is a first guess at a site's largest value, from public facts."""

    kind: Kind
    shape: tuple[int, ...] = ()
    magnitude: float = 1.0

    @property
    def is_scaled(self) -> bool:
        return self.kind in (Kind.SCALED, Kind.COMPACT)

    @property
    def first_exponent(self) -> int:
        return math.frexp(self.magnitude)[1]


Fields = dict[str, Field]


class NotFiniteError(HanseError):
    """A site's own values cannot be summed."""


class Answer:
    """One site's values, checked before any of them is sent. The sum of several `sites` has the headroom of all."""

    def __init__(self, fields: Fields, values: Named, sites: int = 1) -> None:
        self.fields = fields
        self.flat: Named = {}
        self.peaks: dict[str, float] = {}
        for name, field in fields.items():
            if name not in values or np.shape(values[name]) != field.shape:
                raise ProtocolError(f"'{name}' does not have the shape that the sum was set up for.")
            flat = self.flat[name] = np.ravel(values[name])
            peak = self.peaks[name] = max(float(flat.max(initial=0)), -float(flat.min(initial=0))) / sites
            if not peak < _LIMITS.get(field.kind, 2.0**scales.MOST_EXPONENT):  # Written so that NaN fails too.
                raise NotFiniteError(f"'{name}' has a value that is not finite, or too large to sum.")


class Piece(NamedTuple):
    """A run of one field's values, or (with `is_ladder`) of its scale's flags."""

    name: str
    is_ladder: bool
    in_field: slice
    in_block: slice


class Block(NamedTuple):
    bits: int
    length: int
    pieces: list[Piece]


class Opened(NamedTuple):
    totals: Named | None  # None when a scale did not fit: the same sites must send again.
    exponents: dict[str, int]


class Layout:
    """Where each value of a sum travels. Every party derives the same one."""

    def __init__(self, fields: Fields, exponents: Mapping[str, int], site_count: int) -> None:
        self._fields = fields
        self._site_count = site_count
        self.exponents = {name: exponents.get(name, 0) for name, field in fields.items() if field.is_scaled}
        if not all(scales.LEAST_EXPONENT <= e <= scales.MOST_EXPONENT for e in self.exponents.values()):
            raise ProtocolError("A sum's scale is out of range.")
        runs: dict[int, list[tuple[str, bool, int]]] = {64: [], 32: [], EXACT_BITS: []}
        runs[64] += [(name, True, len(scales.RUNGS)) for name in self.exponents]
        for name, field in fields.items():
            runs[self._bits(name)].append((name, False, math.prod(field.shape)))
        self.blocks = [block for bits, own in runs.items() for block in _cut_into_blocks(bits, own)]

    def steps_per_unit(self, name: str) -> float:
        """A site fills only so many bits that all sites together stay under the sign bit."""
        return math.ldexp(1.0, self._bits(name) - 1 - self._site_count.bit_length() - self.exponents[name])

    def decode(self, sums: Iterable[Signed]) -> Opened:
        totals = _ArraysOnDemand(self._fields)
        ladders = {name: np.empty(len(scales.RUNGS), np.int64) for name in self.exponents}
        for block, values in zip(self.blocks, sums, strict=True):
            for name, is_ladder, in_field, in_block in block.pieces:
                out = (ladders if is_ladder else totals)[name].reshape(-1)[in_field]
                if block.bits == EXACT_BITS:
                    out[:] = _as_floats(values[in_block], name)
                elif is_ladder or name not in self.exponents:
                    out[:] = values[in_block]
                else:
                    with np.errstate(over="ignore"):  # Only noise overflows, and its sum is discarded.
                        np.multiply(values[in_block], 1 / self.steps_per_unit(name), out=out, casting="same_kind")
        verdicts = {name: scales.judge(ladders[name], exponent) for name, exponent in self.exponents.items()}
        all_fit = all(fits for fits, _ in verdicts.values())
        return Opened(
            {name: totals[name] for name in self._fields} if all_fit else None,
            {name: new for name, (_, new) in verdicts.items()},
        )

    def _bits(self, name: str) -> int:
        kind = self._fields[name].kind
        if kind is Kind.EXACT:
            return EXACT_BITS
        return 32 if kind is Kind.COMPACT and self._site_count <= MOST_SITES_IN_32_BITS else 64


class Encoded:
    """An answer's blocks. Its randomness is fixed, so that a block sent again under the same mask is the same."""

    def __init__(self, layout: Layout, answer: Answer) -> None:
        self._layout, self._answer, self._noise_key = layout, answer, os.urandom(32)
        self._ladders = {name: scales.ladder(answer.peaks[name], e) for name, e in layout.exponents.items()}

    def block(self, index: int) -> Signed:
        block, flat, exponents = self._layout.blocks[index], self._answer.flat, self._layout.exponents
        if block.bits == EXACT_BITS:
            values = (float(value) for piece in block.pieces for value in flat[piece.name][piece.in_field])
            return [(top << EXACT_FRACTION_BITS) // bottom for top, bottom in map(float.as_integer_ratio, values)]
        words = np.empty(block.length, f"<i{block.bits // 8}")
        for name, is_ladder, in_field, in_block in block.pieces:
            if is_ladder or name not in exponents:
                words[in_block] = (self._ladders if is_ladder else flat)[name][in_field]
            elif self._answer.peaks[name] > 2.0 ** exponents[name]:
                # Noise, not zeros: the others' sum, taken from the retry's, would leave this site's values.
                noise = Stream(self._noise_key).read(0, index, words.nbytes)
                words[in_block] = np.frombuffer(noise, words.dtype)[in_block]
            else:
                _round_into(words[in_block], flat[name][in_field], self._layout.steps_per_unit(name))
        return words


class _ArraysOnDemand(dict[str, Array]):
    """So that each array can take the memory of the blocks that were decoded before it."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def __missing__(self, name: str) -> Array:
        field = self._fields[name]
        return self.setdefault(name, np.empty(field.shape, _DTYPES.get(field.kind, np.float64)))


def _round_into(words: Array, values: Array, steps_per_unit: float) -> None:
    # A power of two scales a float32 exactly, as long as it is itself a float32.
    is_narrow = values.dtype == np.float32 and 2.0**-100 < steps_per_unit < 2.0**100
    steps = np.multiply(values, steps_per_unit, dtype=np.float32 if is_narrow else np.float64)
    words[:] = np.rint(steps, out=steps)


def _as_floats(integers: Signed, name: str) -> list[float]:
    try:
        return [int(value) / (1 << EXACT_FRACTION_BITS) for value in integers]
    except OverflowError as error:
        raise ProtocolError(f"The sum of '{name}' is larger than sites may send.") from error


def _cut_into_blocks(bits: int, runs: list[tuple[str, bool, int]]) -> Iterator[Block]:
    capacity = BLOCK_BYTES * 8 // bits
    pieces: list[Piece] = []
    filled = 0
    for name, is_ladder, length in runs:
        start = 0
        while start < length:
            taken = min(length - start, capacity - filled)
            pieces.append(Piece(name, is_ladder, slice(start, start + taken), slice(filled, filled + taken)))
            filled, start = filled + taken, start + taken
            if filled == capacity:
                yield Block(bits, filled, pieces)
                pieces, filled = [], 0
    if pieces:
        yield Block(bits, filled, pieces)
