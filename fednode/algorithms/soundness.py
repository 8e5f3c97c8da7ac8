"""Keeps diverged weights out of a model."""

import numpy as np

from fednode.wire.layout import Array, Layout, Weights, is_fractional

LARGEST_WEIGHT = 1e15
"""No training reaches this but a diverging one, and a share of it would overflow the next forward pass."""


_SMALL = 8192


def _is_within(values: Array, limit: float) -> bool:
    """False may only mean that a closer look is needed."""
    if len(values) <= _SMALL:  # One call in place of two, and too short for BLAS to wake its threads.
        return bool(np.vdot(values, values) < min(limit, LARGEST_WEIGHT) ** 2)
    return bool(-limit < np.minimum.reduce(values) and np.maximum.reduce(values) < limit)


def find_flaw(layout: Layout, weights: Weights, base: Weights, *, whole: bool = True) -> str | None:
    """Says where training has made a value NaN, infinite or absurd. What `base` held, such as a mask, passes."""
    for index, (part, values) in enumerate(zip(layout.parts, weights, strict=False)):
        limit = LARGEST_WEIGHT if part.trainable else 1e38
        if not len(values) or (_is_within(values, limit) if part.dtype.char in "fd" else not is_fractional(part.dtype)):
            continue
        with np.errstate(all="ignore"):
            suspects = np.flatnonzero(~(np.abs(values).astype(np.float64) < limit))
            now, before = values[suspects], base[index][suspects]
            unchanged = (now == before) | (np.isnan(now) & np.isnan(before))
            was_large = np.isfinite(now) & ~(np.abs(before).astype(np.float64) < limit)
        if len(flawed := suspects[~(unchanged | was_large)]):
            where = f"tensor '{layout.name_at(index, flawed[0])}'" if whole else "a slice"
            return f"{where} holds {values[flawed[0]]}"
    if len(weights) > len(layout.parts) and not np.all(np.abs(weights[-1]) < LARGEST_WEIGHT):
        return "the algorithm's extra vector has diverged"
    return None
