"""Keeps diverged weights out of a model."""

import numpy as np

from fednode.wire.layout import Layout, Weights, is_fractional

LARGEST_WEIGHT = 1e15
"""No training reaches this but a diverging one, and a share of it would overflow the next forward pass."""


def find_flaw(layout: Layout, weights: Weights, base: Weights, *, whole: bool = True) -> str | None:
    """Says where training has made a value NaN, infinite or absurd. What `base` held, such as a mask, passes."""
    for index, (part, values) in enumerate(zip(layout.parts, weights, strict=False)):
        if not len(values) or not is_fractional(part.dtype):
            continue
        limit = LARGEST_WEIGHT if part.trainable else 1e38
        if part.dtype.char in "fd" and -limit < np.minimum.reduce(values) and np.maximum.reduce(values) < limit:
            continue
        with np.errstate(all="ignore"):
            suspects = np.flatnonzero(~(np.abs(values).astype(np.float64) < limit))
            now, before = values[suspects], base[index][suspects]
            unchanged = (now == before) | (np.isnan(now) & np.isnan(before))
            was_large = np.isfinite(now) & ~(np.abs(before).astype(np.float64) < limit)
        if len(flawed := suspects[~(unchanged | was_large)]):
            where = f"tensor '{layout.name_at(index, flawed[0])}'" if whole else "a slice"
            return f"{where} holds {values[flawed[0]]}"
    if any(not np.all(np.abs(extra) < LARGEST_WEIGHT) for extra in weights[len(layout.parts) :]):
        return "the algorithm's extra vector has diverged"
    return None
