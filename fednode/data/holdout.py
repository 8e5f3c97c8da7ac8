"""Which rows are kept out of training, and how a series is cut into windows on either side of that line."""

import numpy as np

from fednode.schemas.data import Holdout, Window
from fednode.wire.layout import Array

_MOST_STRETCHES = 50
_WINDOWS_PER_STRETCH = 4


def hold_out(rows: Array, holdout: Holdout, window: Window | None, rng: np.random.Generator) -> tuple[Array, Array]:
    """The training rows and the held-out rows, each in the order given."""
    # Single rows taken out of a series would leave no whole window, so it gives up whole stretches.
    units = min(_MOST_STRETCHES, len(rows) // (_WINDOWS_PER_STRETCH * window.length)) if window else len(rows)
    if holdout.by == "last" or (units * holdout.fraction < 1 and window):
        kept = len(rows) - _held_count(len(rows), holdout.fraction)
        return rows[:kept], rows[kept:]
    held = np.zeros(units, bool)
    held[rng.choice(units, _held_count(units, holdout.fraction), replace=False)] = True
    if window:
        held = held[np.arange(len(rows)) * units // len(rows)]
    return rows[~held], rows[held]


def _held_count(count: int, fraction: float) -> int:
    return max(0, min(count - 1, max(1, round(count * fraction)))) if fraction else 0


def examples_in(rows: Array, window: Window | None) -> Array:
    """The row that stands for each example: itself, or a window's last. No window spans a gap in `rows`."""
    if window is None:
        return rows
    position = np.arange(len(rows))
    starts_run = np.diff(rows, prepend=-2) != 1
    past_first_window = position - np.maximum.accumulate(position * starts_run) - (window.length - 1)
    ends: Array = rows[(past_first_window >= 0) & (past_first_window % (window.stride or window.length) == 0)]
    return ends


def share_like(own: Array, test_by_class: list[Array], size: int, rng: np.random.Generator) -> Array:
    """About `size` test examples whose classes are mixed like the node's `own`."""
    counts = np.bincount(own, minlength=len(test_by_class))
    wanted = counts / len(own) * size
    supply = np.array([len(rows) for rows in test_by_class])
    present = (counts > 0) & (supply > 0)
    wanted *= np.min(supply[present] / wanted[present], initial=1)
    picks = [
        rng.choice(test_by_class[label], max(1, round(wanted[label])), replace=False)
        for label in np.flatnonzero(present)
    ]
    return np.sort(np.concatenate([np.empty(0, np.int64), *picks]))
