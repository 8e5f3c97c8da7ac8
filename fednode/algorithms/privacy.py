"""Differential privacy for whole nodes. McMahan et al., "Learning Differentially Private Recurrent Language Models",
arXiv 1710.06963: Poisson sampling, clipped updates, Gaussian noise and a fixed denominator.
"""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from fednode.algorithms.base import Vector
from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.seeds import generator
from fednode.wire.layout import Array

ORDERS = (*(1 + tenths / 10 for tenths in range(1, 100)), *range(12, 64), 128, 256, 512, 1024)


@lru_cache(maxsize=64)
def _one_round(rate: float, noise: float) -> Array:
    from opacus.accountants.analysis import rdp

    return np.asarray(rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS))


def epsilon_of(rate: float, noise: float, rounds: int, delta: float) -> float:
    """By Opacus's accountant. Rényi divergences add up over rounds."""
    from opacus.accountants.analysis import rdp

    with warnings.catch_warnings(action="ignore"):  # That other orders might give a smaller bound.
        return max(0, float(rdp.get_privacy_spent(orders=ORDERS, rdp=_one_round(rate, noise) * rounds, delta=delta)[0]))


@lru_cache(maxsize=8)
def _least_noise(rate: float, epsilon: float, rounds: int, delta: float) -> float:
    low, high = 0.05, 1e4
    if epsilon_of(rate, high, rounds, delta) > epsilon:
        raise UsageError(f"privacy.epsilon: no usable noise keeps {rounds} rounds within {epsilon:g}; raise it")
    while high / low > 1.001:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if epsilon_of(rate, middle, rounds, delta) <= epsilon else (middle, high)
    return high


class Mechanism:
    def __init__(self, config: Config) -> None:
        assert config.privacy
        self._config, self.settings = config, config.privacy
        self.on_node = config.privacy.where == "node"
        # A coordinator knows whom it chose, so sampling hides nothing from it.
        self._rate = 1.0 if self.on_node else config.round.fraction
        self.denominator = config.round.fraction * len(config.node_ids)

    @cached_property
    def noise(self) -> float:
        settings = self.settings
        return settings.noise or _least_noise(self._rate, settings.epsilon, self._config.rounds, settings.delta)

    def epsilon(self, releases: int) -> float:
        return epsilon_of(self._rate, self.noise, releases, self.settings.delta)

    def noise_ratio(self, weights: int) -> float:
        """The length of a round's noise, in multiples of the longest mean update."""
        draws = self.denominator if self.on_node else 1
        return self.noise * math.sqrt(weights * draws) / self.denominator

    def sample(self, round_: int) -> Sequence[str]:
        nodes = self._config.node_ids
        chosen = self._generator("cohort", round_).random(len(nodes)) < self._config.round.fraction
        return [nodes[index] for index in np.flatnonzero(chosen)]

    def clipped(self, update: Vector) -> Vector:
        wide = update.astype(np.float64)
        norm = float(np.sqrt(np.einsum("i,i->", wide, wide)))
        return wide * min(1, self.settings.clip / norm) if 0 < norm < np.inf else np.zeros_like(wide)

    def noised(self, total: Vector, *purpose: str | int) -> Vector:
        return total + self._generator("noise", *purpose).normal(0, self.noise * self.settings.clip, len(total))

    def _generator(self, *purpose: str | int) -> np.random.Generator:
        # Every node knows the seed, so what is drawn from it is no secret.
        return (
            generator(self._config.seed, "privacy", *purpose) if self.settings.repeatable else np.random.default_rng()
        )
