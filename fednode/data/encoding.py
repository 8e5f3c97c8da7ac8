"""From rows as they were read to examples that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fednode.data.examples import ArrayExamples, Examples
from fednode.data.labels import encode_labels
from fednode.data.lazy import DatasetExamples, DatasetInputs
from fednode.data.raw import Raw
from fednode.data.words import Text
from fednode.errors import UsageError
from fednode.schemas.dataset import DataDescription
from fednode.wire.layout import Array

MAX_WINDOW_BYTES = 2**28
"""Overlapping windows that would take more memory than this are cut from the series when they are asked for."""


def targets_of(description: DataDescription, raw: Raw, rows: Array) -> Array:
    if raw.labels is None or not len(rows):
        dtype = np.int64 if description.task == "classification" else np.float32
        return np.zeros((len(rows), *description.target_shape), dtype)
    labels = raw.labels[rows]
    if raw.class_names and raw.class_names != description.classes and not isinstance(labels, Text):
        labels = Text(labels, raw.class_names)
    return encode_labels(description, labels, lambda index: raw.place(rows[index]))


def encode(description: DataDescription, raw: Raw, rows: Array) -> Examples:
    """Data without labels gets zeros for targets."""
    if (raw.inputs.form == "table") != (description.form == "table"):
        raise UsageError(f"{raw.name} is {_A[raw.inputs.form]}, but this run's data is {_A[description.form]}")
    if description.reading.window and (isinstance(raw.inputs, DatasetInputs) or raw.inputs.form == "images"):
        raise UsageError(f"data.window cuts a table or an (x, y) pair of rows, which {raw.name} is not; remove it")
    y = targets_of(description, raw, rows)
    if isinstance(raw.inputs, DatasetInputs):
        raw.inputs.first.encode(description, rows[:0])  # A misfit shows now, and not in the middle of a round.
        return DatasetExamples(raw.inputs, description, rows)
    if description.reading.window is None:
        return ArrayExamples(raw.inputs.encode(description, rows), y)

    length = description.reading.window.length
    size = int(rows.max(initial=0)) + 2
    covering = np.cumsum(np.bincount(rows - length + 1, minlength=size) - np.bincount(rows + 1, minlength=size))
    needed = np.flatnonzero(covering)
    windows = WindowExamples(raw.inputs.encode(description, needed), np.searchsorted(needed, rows), length, y)
    if len(rows) * length * windows.series[:1].nbytes > max(MAX_WINDOW_BYTES, windows.series.nbytes):
        return windows
    return ArrayExamples(*windows.take(np.arange(len(rows))))


_A = {"table": "a table", "arrays": "arrays", "images": "images"}


@dataclass(frozen=True)
class WindowExamples:
    series: Array
    ends: Array
    length: int
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array) -> tuple[Array, Array]:
        return self.series[self.ends[rows][..., None] + np.arange(1 - self.length, 1)], self.y[rows]


@dataclass(frozen=True)
class JoinedExamples:
    parts: Sequence[Examples]
    starts: Array

    def __len__(self) -> int:
        return int(self.starts[-1])

    def take(self, rows: Array) -> tuple[Array, Array]:
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        taken = [self.parts[part].take(rows[owners == part] - self.starts[part]) for part in np.unique(owners)]
        back = np.argsort(np.argsort(owners, kind="stable"))
        xs, ys = zip(*taken or [self.parts[0].take(rows)], strict=True)
        return np.concatenate(xs)[back], np.concatenate(ys)[back]


def join(description: DataDescription, parts: Sequence[Examples]) -> Examples:
    if len(parts) == 1:
        return parts[0]
    arrays = [part for part in parts if isinstance(part, ArrayExamples)]
    if len(arrays) < len(parts):
        return JoinedExamples(parts, np.cumsum([0, *map(len, parts)]))
    x = np.empty((0, *description.input_shape), description.input_dtype)
    y = np.empty((0, *description.target_shape), np.int64 if description.task == "classification" else np.float32)
    return ArrayExamples(np.concatenate([x, *(p.x for p in arrays)]), np.concatenate([y, *(p.y for p in arrays)]))
