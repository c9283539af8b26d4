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
from hanse.secure.groups import Signed, word_bits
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
    RUNNING = "as COMPACT, but float64, for a term of a total that must stay exact however long it runs"


_DTYPES = {Kind.COUNT: np.int64, Kind.RESIDUE: np.int64, Kind.COMPACT: np.float32}
_LIMITS = {Kind.RESIDUE: math.inf, Kind.COUNT: MOST_COUNT}


class Field(NamedTuple):
    """One array of a sum. `magnitude` is a first guess at a site's largest value, from public facts."""

    kind: Kind
    shape: tuple[int, ...] = ()
    magnitude: float = 1.0
    coarse_bits: int | None = None  # A site's values are rounded to so few.
    is_fed_back: bool = False  # A site keeps what rounding took, to send it next time.

    @property
    def is_scaled(self) -> bool:
        return self.kind in (Kind.SCALED, Kind.COMPACT, Kind.RUNNING)

    @property
    def needs_flags_first(self) -> bool:
        """The last sum's scale will not do: there are no bits to spare, or each sum has other sites."""
        return self.coarse_bits is not None or self.kind is Kind.RUNNING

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
    bits: int  # Of each value of the sum.
    site_bits: int  # Of each of one site's values.
    length: int
    pieces: list[Piece]


class Opened(NamedTuple):
    totals: Named | None  # None when a scale did not fit: the same sites must send again.
    exponents: dict[str, int]


class Layout:
    """Where each value of a sum travels. Every party derives the same one."""

    def __init__(self, fields: Fields, exponents: Mapping[str, int], site_count: int, flags_only: bool = False) -> None:
        """With `flags_only`, just the scales' flags travel, so that no value is sent on a scale that does not fit."""
        self._fields, self._flags_only = fields, flags_only
        self._site_count = site_count
        self.exponents = {name: exponents.get(name, 0) for name, field in fields.items() if field.is_scaled}
        if not all(scales.LEAST_EXPONENT <= e <= scales.MOST_EXPONENT for e in self.exponents.values()):
            raise ProtocolError("A sum's scale is out of range.")
        runs = {(64, 64): [(name, True, len(scales.RUNGS)) for name in self.exponents]}
        for name, field in sorted(() if flags_only else fields.items(), key=lambda item: self._bits(item[0])):
            bits = self._bits(name)
            runs.setdefault((bits, field.coarse_bits or bits), []).append((name, False, math.prod(field.shape)))
        self.blocks = [block for bits, own in runs.items() for block in _cut_into_blocks(*bits, own)]

    def steps_per_unit(self, name: str) -> float:
        """A site fills only so many bits that all sites together stay under the sign bit."""
        site_bits = self._fields[name].coarse_bits or self._bits(name) - self._site_count.bit_length()
        return math.ldexp(1.0, site_bits - 1 - self.exponents[name])

    def in_steps(self, name: str, values: Array) -> Array:
        """Whole numbers, as floats."""
        steps_per_unit, coarse_bits = self.steps_per_unit(name), self._fields[name].coarse_bits
        # A power of two scales a float32 exactly, as long as it is itself a float32.
        is_narrow = values.dtype == np.float32 and 2.0**-100 < steps_per_unit < 2.0**100
        steps: Array = np.multiply(values, steps_per_unit, dtype=np.float32 if is_narrow else np.float64)
        np.rint(steps, out=steps)
        # The top of the range is one step more than a signed number holds.
        return steps if coarse_bits is None else np.minimum(steps, 2 ** (coarse_bits - 1) - 1, out=steps)

    def lost_in_rounding(self, name: str, values: Array) -> Array:
        with np.errstate(all="ignore"):  # Only on a scale that does not fit, whose sum is discarded.
            lost = values - self.in_steps(name, values) / self.steps_per_unit(name)
        return np.asarray(lost, _DTYPES.get(self._fields[name].kind, np.float64)).reshape(self._fields[name].shape)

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
        verdicts = {
            name: scales.judge(ladders[name], exponent, 0 if self._fields[name].coarse_bits else scales.ROOM_TO_GROW)
            for name, exponent in self.exponents.items()
        }
        all_fit = all(fits for fits, _ in verdicts.values())
        return Opened(
            {name: totals[name] for name in self._fields if not self._flags_only} if all_fit else None,
            {name: new for name, (_, new) in verdicts.items()},
        )

    def _bits(self, name: str) -> int:
        field = self._fields[name]
        if field.kind is Kind.EXACT:
            return EXACT_BITS
        if field.coarse_bits is not None:
            return field.coarse_bits + (self._site_count - 1).bit_length()
        return 32 if field.kind in (Kind.COMPACT, Kind.RUNNING) and self._site_count <= MOST_SITES_IN_32_BITS else 64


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
        words = np.empty(block.length, f"<i{word_bits(block.bits) // 8}")
        for name, is_ladder, in_field, in_block in block.pieces:
            if is_ladder or name not in exponents:
                words[in_block] = (self._ladders if is_ladder else flat)[name][in_field]
            elif self._answer.peaks[name] > 2.0 ** exponents[name]:
                # Noise, not zeros: the others' sum, taken from the retry's, would leave this site's values.
                noise = Stream(self._noise_key).read(0, index, words.nbytes)
                words[in_block] = np.frombuffer(noise, words.dtype)[in_block]
            else:
                words[in_block] = self._layout.in_steps(name, flat[name][in_field])
        return words


class _ArraysOnDemand(dict[str, Array]):
    """So that each array can take the memory of the blocks that were decoded before it."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def __missing__(self, name: str) -> Array:
        field = self._fields[name]
        return self.setdefault(name, np.empty(field.shape, _DTYPES.get(field.kind, np.float64)))


def _as_floats(integers: Signed, name: str) -> list[float]:
    try:
        return [int(value) / (1 << EXACT_FRACTION_BITS) for value in integers]
    except OverflowError as error:
        raise ProtocolError(f"The sum of '{name}' is larger than sites may send.") from error


def _cut_into_blocks(bits: int, site_bits: int, runs: list[tuple[str, bool, int]]) -> Iterator[Block]:
    capacity = BLOCK_BYTES * 8 // word_bits(bits)
    pieces: list[Piece] = []
    filled = 0
    for name, is_ladder, length in runs:
        start = 0
        while start < length:
            taken = min(length - start, capacity - filled)
            pieces.append(Piece(name, is_ladder, slice(start, start + taken), slice(filled, filled + taken)))
            filled, start = filled + taken, start + taken
            if filled == capacity:
                yield Block(bits, site_bits, filled, pieces)
                pieces, filled = [], 0
    if pieces:
        yield Block(bits, site_bits, filled, pieces)
