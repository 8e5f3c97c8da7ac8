"""Means and variances, taken on each node and pooled."""

import math
from collections.abc import Iterable

import numpy as np

from fednode.schemas.dataset import Moments
from fednode.wire.layout import Array

FEWEST_VALUES = 3
"""The mean and variance of fewer values would give the values away."""


def moments_of(values: Array) -> Moments:
    if values.size < FEWEST_VALUES:
        return 0, 0.0, 0.0
    mean = float(values.mean(dtype=np.float64))
    deviations = np.subtract(values, mean, dtype=np.float64)
    return values.size, mean, float(np.square(deviations, out=deviations).mean())


def pooled(parts: Iterable[Moments]) -> Moments:
    """Exact sums make the result independent of the order of the parts."""
    parts = list(parts)
    total = sum(count for count, _, _ in parts)
    if not total:
        return 0, 0.0, 0.0
    centre = math.fsum(count * mean for count, mean, _ in parts) / total
    return total, centre, math.fsum(count * (var + (mean - centre) ** 2) for count, mean, var in parts) / total


def scaling(moments: Iterable[Moments]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Means and scales. A constant keeps a scale of 1, or its rounding noise would be blown up."""
    pairs = [(mean, math.sqrt(variance)) for _, mean, variance in moments]
    return tuple(mean for mean, _ in pairs), tuple(std if std > 1e-12 * abs(mean) else 1.0 for mean, std in pairs)
