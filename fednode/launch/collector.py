"""Keeps the garbage collector out of the way of a run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_OBJECTS = 50_000


@contextmanager
def calm_collector() -> Iterator[None]:
    """A full collection walks all that torch has loaded, for longer than many rounds take. So that is set aside."""
    thresholds, untouched = gc.get_threshold(), gc.get_freeze_count() == 0
    if untouched:
        gc.freeze()
        gc.set_threshold(max(thresholds[0], YOUNG_OBJECTS), *thresholds[1:])
    try:
        yield
    finally:
        if untouched:
            gc.set_threshold(*thresholds)
            gc.unfreeze()
