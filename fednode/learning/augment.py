"""Seeded random crops and flips of images."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fednode.learning.batches import mix
from fednode.wire.layout import Array

_PURPOSE = np.uint64(0xA06)


def augmented(images: Array, seeds: Array, step: int) -> Array:
    """One batch for each job's seed, end to end. An image's fate follows from its seed, step and place alone."""
    count, channels, height, width = images.shape
    margin = max(1, min(height, width) // 8)
    bits = mix(mix(seeds ^ _PURPOSE, np.array([step]))[:, None], np.arange(count // len(seeds))).ravel()
    top, left = ((bits >> np.uint64(shift)).astype(np.uint16) % (2 * margin + 1) for shift in (16, 32))
    padded = np.zeros((count, channels, height + 2 * margin, width + 2 * margin), images.dtype)
    padded[..., margin:-margin, margin:-margin] = images
    crops: Array = sliding_window_view(padded, (height, width), (2, 3))[np.arange(count), :, top, left]
    flipped = (bits & np.uint64(1)).astype(bool)
    crops[flipped] = crops[flipped, ..., ::-1]
    return crops
