"""Work on large arrays, a block at a time: a block stays in the cache, and needs no second copy of the data."""

import math
import mmap
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from fednode.processes import core_count
from fednode.wire.layout import Array

A = TypeVar("A")
B = TypeVar("B")

_BLOCK_VALUES = 2**18
_MOST_THREADS = 4


def allocate(shape: tuple[int, ...], dtype: str) -> Array:
    """Like `np.empty`, but without asking for huge pages, whose first use can double a virtual machine's load time."""
    if (count := math.prod(shape)) < _BLOCK_VALUES:
        return np.empty(shape, dtype)
    memory = mmap.mmap(-1, count * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, dtype).reshape(shape)


def blocks(rows: int, values_per_row: int) -> list[slice]:
    step = max(1, _BLOCK_VALUES // max(1, values_per_row))
    return [slice(start, start + step) for start in range(0, rows, step)]


def on_threads(work: Callable[[A], B], items: Sequence[A], worthwhile: bool = True) -> list[B]:
    """NumPy and Arrow release the GIL. Of several errors, the first item's is raised."""
    if len(items) < 2 or not worthwhile:
        return list(map(work, items))
    with ThreadPoolExecutor(min(_MOST_THREADS, core_count())) as threads:
        return list(threads.map(work, items))
