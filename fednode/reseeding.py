"""Seeds the global generators around users' code, without importing torch."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def generator_states() -> list[object]:
    """They differ once any global generator has been drawn on."""
    torch = sys.modules.get("torch")
    return [random.getstate(), pickle.dumps(np.random.get_state()), torch and torch.get_rng_state().tolist()]


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """Afterwards the caller's generators are as they were."""
    torch = sys.modules.get("torch")
    python, numpy, torchs = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if torch:
            torch.set_rng_state(torchs)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """The user's code draws the same numbers in every process."""
    with borrowed_globals():
        seed_globals(seed)
        yield
