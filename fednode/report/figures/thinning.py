"""Keeps a figure's data small, however large the run."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def thin(items: Sequence[T], most: int) -> Sequence[T]:
    """Evenly spaced, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]


def bunch(items: Sequence[T], most: int) -> Iterator[Sequence[T]]:
    """Neighbours, in at most `most` bunches."""
    size = max(1, -(-len(items) // most))
    return (items[start : start + size] for start in range(0, len(items), size))


def rounded(value: float) -> float:
    return float(f"{value:.5g}")
