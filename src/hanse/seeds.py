"""Repeatable randomness for splits, initial weights and batches. Never for keys, masks or noise."""

import hashlib

import numpy as np


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed that depends on its purpose alone, not on what was drawn before."""
    digest = hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))


def drawn(names: list[str], count: int, seed: int, *purpose: str | int) -> list[str]:
    """So many of the names, in their order."""
    chosen = generator(seed, *purpose).choice(len(names), count, replace=False)
    return [names[index] for index in sorted(chosen)]
