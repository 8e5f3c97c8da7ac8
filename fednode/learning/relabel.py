"""Changes who holds what, after the data is loaded: for the pooled baseline, and for nodes that flip their labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fednode.data.examples import ArrayExamples, Examples, FederatedData
from fednode.errors import UsageError
from fednode.wire.layout import Array

MOST_LABEL_COUNTS = 200_000


def pooled(data: FederatedData, node: str) -> FederatedData:
    def together(rows: Mapping[str, Array]) -> dict[str, Array]:
        return {node: np.concatenate(list(rows.values()))} if rows else {}

    return replace(data, rows=together(data.rows), held_out_rows=together(data.held_out_rows))


@dataclass(frozen=True)
class _Flipped:
    examples: Examples
    flipped: Array
    classes: int

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, rows: Array) -> tuple[Array, Array]:
        x, y = self.examples.take(rows)
        return x, self.flip(y, rows)

    def flip(self, y: Array, rows: Array | slice) -> Array:
        chosen = self.flipped[rows].reshape(-1, *[1] * (y.ndim - 1)) & (y >= 0)
        return np.where(chosen, self.classes - 1 - y, y)


def with_flipped_labels(data: FederatedData, nodes: Collection[str]) -> FederatedData:
    """Of `c` classes, these nodes call class `k` class `c - 1 - k`."""
    if not nodes:
        return data
    if data.description.task != "classification":
        raise UsageError("faults: label-flip needs classes, and this task is regression")
    flipped = np.zeros(len(data.train), bool)
    flipped[np.concatenate([data.rows[node] for node in nodes])] = True
    train = _Flipped(data.train, flipped, data.description.outputs)
    if isinstance(data.train, ArrayExamples):
        return replace(data, train=ArrayExamples(data.train.x, train.flip(data.train.y, slice(None))))
    return replace(data, train=train)


def label_counts(data: FederatedData) -> dict[str, list[int]]:
    """Each node's examples of each class, where that is quick to count and small enough to show."""
    train, classes = data.train, data.description.outputs
    if data.description.task != "classification" or not isinstance(train, ArrayExamples) or train.y.ndim > 1:
        return {}
    if len(data.rows) * classes > MOST_LABEL_COUNTS:
        return {}
    return {node: np.bincount(train.y[rows], minlength=classes).tolist() for node, rows in data.rows.items()}
