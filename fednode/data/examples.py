"""Data as the engines see it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from fednode.schemas.dataset import DataDescription
from fednode.wire.layout import Array


class Examples(Protocol):
    """Inputs and targets, ready for the model. Class targets are int64; regression targets float32, 2-D."""

    def __len__(self) -> int: ...

    def take(self, rows: Array) -> tuple[Array, Array]:
        """The inputs and targets of these rows."""


@dataclass(frozen=True)
class ArrayExamples:
    """Examples in memory. Any other kind may draw on torch's global generator when it is read."""

    x: Array
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array) -> tuple[Array, Array]:
        return self.x.take(rows, axis=0), self.y.take(rows, axis=0)


@dataclass(frozen=True)
class FederatedData:
    description: DataDescription
    summary: str
    """One line for the plan that a run prints."""
    train: Examples
    rows: Mapping[str, Array]
    """Each node's rows of `train`, for the nodes whose data this process has."""
    test: Examples | None
    """The common test set."""
    held_out: Examples | None
    held_out_rows: Mapping[str, Array]
    """Each node's rows of `held_out`, which it scores on when there is no common test set or it has local tensors."""
