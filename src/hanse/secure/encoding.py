"""Named arrays as blocks of integers whose sum over sites cannot overflow unnoticed."""

import math
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import NamedTuple

import numpy as np

from hanse.arrays import Array, Named
from hanse.errors import HanseError, ProtocolError
from hanse.secure import scales
from hanse.secure.groups import Signed

BLOCK_BYTES = 1 << 18  # Stays in the processor's cache while every mask is added.
EXACT_FRACTION_BITS = 1074  # The smallest float64 is 2^-1074.
EXACT_BITS = 2144  # With 1024 bits for the largest one, a sign, and room for 2^45 sites.
MOST_SITES_IN_32_BITS = 63


class Kind(Enum):
    COUNT = "whole numbers"
    RESIDUE = "words that are meant to wrap modulo 2^64"
    EXACT = "any float64, summed without rounding"
    SCALED = "floats in 64-bit fixed point"
    COMPACT = "floats in 32-bit fixed point, where there are few enough sites"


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


class Piece(NamedTuple):
    """A run of one field's values, or (with `is_ladder`) of its scale's flags."""

    name: str
    is_ladder: bool
    start: int
    stop: int


class Block(NamedTuple):
    bits: int
    length: int
    pieces: list[Piece]


class Opened(NamedTuple):
    totals: Named | None  # None when a scale did not fit: the same sites must send again.
    exponents: dict[str, int]


class NotFiniteError(HanseError):
    """A site's own values cannot be summed."""


class Layout:
    """Where each value of a sum travels. Every party derives the same one."""

    def __init__(self, fields: Fields, exponents: Mapping[str, int], site_count: int) -> None:
        self._fields = fields
        self._site_count = site_count
        self._exponents = {name: exponents[name] for name, field in fields.items() if field.is_scaled}
        runs: dict[int, list[Piece]] = {64: [], 32: [], EXACT_BITS: []}
        runs[64] += [Piece(name, True, 0, len(scales.RUNGS)) for name in self._exponents]
        for name, field in fields.items():
            runs[self._bits(name)].append(Piece(name, False, 0, math.prod(field.shape)))
        self.blocks = [block for bits, pieces in runs.items() for block in _cut_into_blocks(bits, pieces)]

    def encode(self, payload: Named) -> Iterator[Signed]:
        """One site's blocks, made as they are needed. The payload is checked before the first."""
        flat = {name: self._checked(name, payload[name]) for name in self._fields}
        peaks = {name: _peak(values) for name, values in flat.items()}
        for name, peak in peaks.items():
            self._check_headroom(name, peak)
        return (self._encode_block(block, flat, peaks) for block in self.blocks)

    def decode(self, sums: Iterable[Signed]) -> Opened:
        totals = {name: np.empty(field.shape, _dtype(field)) for name, field in self._fields.items()}
        ladders = {name: np.empty(len(scales.RUNGS), np.int64) for name in self._exponents}
        for block, values in zip(self.blocks, sums, strict=True):
            offset = 0
            for name, is_ladder, start, stop in block.pieces:
                run = values[offset : offset + stop - start]
                offset += stop - start
                if is_ladder:
                    ladders[name][start:stop] = run
                else:
                    totals[name].reshape(-1)[start:stop] = self._decode_run(name, run)
        verdicts = {name: scales.judge(ladders[name], exponent) for name, exponent in self._exponents.items()}
        all_fit = all(fits for fits, _ in verdicts.values())
        return Opened(totals if all_fit else None, {name: new for name, (_, new) in verdicts.items()})

    def _bits(self, name: str) -> int:
        kind = self._fields[name].kind
        if kind is Kind.EXACT:
            return EXACT_BITS
        return 32 if kind is Kind.COMPACT and self._site_count <= MOST_SITES_IN_32_BITS else 64

    def _site_bits(self, name: str) -> int:
        """The bits that one site may fill, so that all sites together stay under the sign bit."""
        return self._bits(name) - 1 - self._site_count.bit_length()

    def _steps_per_unit(self, name: str) -> float:
        return math.ldexp(1.0, self._site_bits(name) - self._exponents[name])

    def _checked(self, name: str, values: Array) -> Array:
        if np.shape(values) != self._fields[name].shape:
            raise ProtocolError(f"'{name}' does not have the shape that the sum was set up for.")
        return np.ravel(values)

    def _check_headroom(self, name: str, peak: float) -> None:
        kind = self._fields[name].kind
        limits = {Kind.RESIDUE: math.inf, Kind.COUNT: 2.0 ** (63 - self._site_count.bit_length())}
        # Written so that NaN fails too.
        if not peak < limits.get(kind, 2.0**scales.MOST_EXPONENT):
            raise NotFiniteError(f"'{name}' has a value that is not finite, or too large to sum.")

    def _encode_block(self, block: Block, flat: Named, peaks: Mapping[str, float]) -> Signed:
        if block.bits == EXACT_BITS:
            ratios = (
                float(value).as_integer_ratio()
                for piece in block.pieces
                for value in flat[piece.name][piece.start : piece.stop]
            )
            return [(top << EXACT_FRACTION_BITS) // bottom for top, bottom in ratios]
        runs = [self._encode_run(piece, flat[piece.name], peaks[piece.name]) for piece in block.pieces]
        return np.concatenate(runs, dtype=f"<i{block.bits // 8}", casting="unsafe")

    def _encode_run(self, piece: Piece, values: Array, peak: float) -> Array:
        name, is_ladder, start, stop = piece
        if name not in self._exponents:
            return values[start:stop]
        if is_ladder:
            return scales.ladder(peak, self._exponents[name])[start:stop]
        if peak > 2.0 ** self._exponents[name]:
            # Noise, not zeros: the others' sum, taken from the retry's, would leave this site's values.
            return scales.random_words(stop - start)
        steps: Array = np.multiply(values[start:stop], self._steps_per_unit(name), dtype=np.float64)
        np.rint(steps, out=steps)
        return steps

    def _decode_run(self, name: str, run: Signed) -> Array:
        if self._fields[name].kind is Kind.EXACT:
            try:
                return np.array([int(value) / (1 << EXACT_FRACTION_BITS) for value in run])
            except OverflowError as error:
                raise ProtocolError(f"The sum of '{name}' is larger than sites may send.") from error
        if name not in self._exponents:
            return np.asarray(run)
        return np.asarray(np.divide(run, self._steps_per_unit(name)))


def _dtype(field: Field) -> type[np.generic]:
    return np.int64 if field.kind in (Kind.COUNT, Kind.RESIDUE) else np.float64


def _peak(values: Array) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def _cut_into_blocks(bits: int, runs: list[Piece]) -> Iterator[Block]:
    capacity = BLOCK_BYTES * 8 // bits
    pieces: list[Piece] = []
    filled = 0
    for name, is_ladder, start, stop in runs:
        while start < stop:
            end = min(stop, start + capacity - filled)
            pieces.append(Piece(name, is_ladder, start, end))
            filled, start = filled + end - start, end
            if filled == capacity:
                yield Block(bits, filled, pieces)
                pieces, filled = [], 0
    if pieces:
        yield Block(bits, filled, pieces)
