"""A user's Dataset, read an item at a time so that its random transforms keep working."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fednode.data.arrays import ArrayInputs, as_inputs, as_labels, indexed
from fednode.data.blocks import blocks
from fednode.data.labels import encode_labels
from fednode.data.raw import Raw
from fednode.errors import UsageError
from fednode.reseeding import seeded_globals
from fednode.schemas.dataset import DataDescription, Form, InputSummary
from fednode.usercode import blamed_on
from fednode.wire.layout import Array

_SPOT_CHECKS = 16


def as_array(name: str, value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    elif hasattr(value, "toarray"):
        value = value.toarray()
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise _uneven(name) from None


def _uneven(name: str) -> UsageError:
    return UsageError(f"{name}: the examples differ in shape; resize or pad them to one shape")


def _read(name: str, dataset: Any, rows: Iterable[int], labelled: bool) -> tuple[Array, Array]:
    xs, ys = [], []
    for row in rows:
        try:
            item = dataset[row]
        except (Exception, SystemExit):
            with blamed_on(f"{name}[{row}]"):
                raise
        if not labelled:
            item = item[0] if isinstance(item, tuple) else item, 0
        elif not isinstance(item, tuple | list) or len(item) != 2:
            raise UsageError(f"{name}[{row}] must give (input, label), but gave {item!r:.60}")
        xs.append(item[0])
        ys.append(item[1])
    return _stack(name, xs), _stack(name, ys)


def _stack(name: str, values: list[Any]) -> Array:
    if torch := sys.modules.get("torch"):
        with suppress(TypeError, RuntimeError):  # They are not all tensors, or not all alike.
            return as_array(name, torch.stack(values))
    return as_array(name, [as_array(name, value) for value in values])


@dataclass(frozen=True)
class DatasetInputs:
    name: str
    dataset: Any
    labelled: bool
    first: ArrayInputs

    @property
    def form(self) -> Form:
        return self.first.form

    def summarise(self, training: Array, normalize: bool) -> InputSummary:
        if normalize:
            raise UsageError(f"data.normalize cannot scale {self.name}, a Dataset; do it in the Dataset's transform")
        return self.first.summarise(training, normalize)

    def encode(self, description: DataDescription, rows: Array) -> Array:
        return DatasetExamples(self, description, rows).take(np.arange(len(rows)))[0]

    def read(self, rows: Array) -> tuple[Array, Array]:
        return _read(self.name, self.dataset, rows.tolist(), self.labelled)


@dataclass(frozen=True)
class DatasetExamples:
    inputs: DatasetInputs
    description: DataDescription
    rows: Array

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Array) -> tuple[Array, Array]:
        name, items = self.inputs.name, self.rows[rows]
        if not len(items):
            return self.inputs.first.encode(self.description, items), items
        x, y = self.inputs.read(items)
        if self.inputs.labelled:
            y = encode_labels(self.description, as_labels(name, y), lambda index: f"{name}[{items[index]}]")
        return as_inputs(f"a batch of {name}", x).encode(self.description, np.arange(len(items))), y


def from_dataset(name: str, dataset: Any, labelled: bool) -> Raw:
    count = len(dataset)
    if not count:
        raise UsageError(f"{name} has no examples")
    with seeded_globals(0):
        checked = np.unique(np.linspace(0, count - 1, _SPOT_CHECKS).astype(int))
        x, y = _read(name, dataset, checked.tolist(), labelled)
        inputs = DatasetInputs(name, dataset, labelled, as_inputs(name, x[:1]))
        if not labelled:
            return indexed(name, inputs, None, count)
        labels = _listed_labels(name, dataset)
        if labels is None or len(labels) != count or not np.array_equal(labels[checked], y):
            parts = [_read(name, dataset, range(count)[block], labelled)[1] for block in blocks(count, x[0].size)]
            if len({part.shape[1:] for part in parts}) > 1:
                raise _uneven(name)
            labels = np.concatenate(parts)
    return indexed(name, inputs, as_labels(name, labels), count)


def _listed_labels(name: str, dataset: Any) -> Array | None:
    """torchvision's data sets list their labels, which saves decoding every image."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        labels = _listed_labels(name, dataset.dataset)
        return None if labels is None else labels[as_array(name, dataset.indices).astype(np.int64)]
    if type(dataset).__module__.startswith("torchvision.") and not getattr(dataset, "target_transform", None):
        return as_array(name, dataset.targets) if hasattr(dataset, "targets") else None
    return None
