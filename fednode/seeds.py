"""Every random choice derives from the run's seed and what the choice is for."""

from hashlib import blake2b

import numpy as np


def derive(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed, the same on every machine."""
    text = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 1


def uniform(seed: int, *purpose: str | int) -> float:
    """One draw from [0, 1), at a twentieth of a generator's cost."""
    return (derive(seed, *purpose) >> 10) / 2**53


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *purpose))
