"""Inputs that are arrays already: features, tokens or pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fednode.data.blocks import allocate, blocks, on_threads
from fednode.data.moments import moments_of, pooled
from fednode.data.raw import Labels, Raw
from fednode.data.words import Text
from fednode.errors import UsageError
from fednode.schemas.data import MAX_COLUMNS
from fednode.schemas.dataset import LARGEST_VALUE, DataDescription, Form, InputSummary
from fednode.wire.layout import Array


@dataclass(frozen=True)
class ArrayInputs:
    name: str
    x: Array

    @property
    def form(self) -> Form:
        return "images" if self.x.ndim == 4 else "arrays"

    def summarise(self, training: Array, normalize: bool) -> InputSummary:
        moments = []
        if normalize:
            axis = 1 if self.form == "images" else -1
            if self.x.shape[axis] > MAX_COLUMNS:
                raise UsageError(f"data.normalize: {self.name} has more than {MAX_COLUMNS:,} features; scale it first")
            planes = np.moveaxis(self.x, axis, 0)
            parts = [training[block] for block in blocks(len(training), planes[0, :1].size)]
            moments = [pooled(moments_of(plane[part] / self._full_scale) for part in parts) for plane in planes]
        integers = self.x.dtype.kind in "iu" and self._full_scale == 1
        return InputSummary(form=self.form, shape=self.x.shape[1:], integers=integers, moments=tuple(moments))

    def encode(self, description: DataDescription, rows: Array) -> Array:
        self._check_fit(description)
        out = allocate((len(rows), *description.row_shape), description.input_dtype)
        along = (-1, 1, 1) if self.form == "images" else (-1,)
        mean, scale = np.reshape(description.input_mean, along), np.reshape(description.input_scale, along)

        def fill(block: slice) -> None:
            out[block] = self.x[rows[block]]
            if self._full_scale != 1:
                out[block] /= self._full_scale
            if mean.size:
                out[block] = (out[block] - mean) / scale

        on_threads(fill, blocks(len(rows), out[:1].size))
        return out

    @property
    def _full_scale(self) -> int:
        return 255 if self.form == "images" and self.x.dtype == np.uint8 else 1

    def _check_fit(self, description: DataDescription) -> None:
        shape, wanted = self.x.shape[1:], description.row_shape
        grey_for_colour = self.form == "images" and shape == (1, *wanted[1:]) and wanted[0] == 3
        if shape != wanted and not grey_for_colour:
            raise UsageError(f"{self.name}: an example has shape {list(shape)}, but this run's have {list(wanted)}")
        if description.input_dtype == "int64" and self.x.dtype.kind == "f":
            raise UsageError(f"{self.name}: the inputs are {self.x.dtype}, but this run's model takes integers")


def from_arrays(name: str, x: Array, y: Array | None, class_names: tuple[str, ...] = ()) -> Raw:
    """Checks a user's arrays."""
    inputs = as_inputs(name, x)
    labels = None if y is None else as_labels(name, y)
    if labels is not None and len(labels) != len(x):
        raise UsageError(f"{name}: x has {len(x):,} examples but y has {len(labels):,}; they must match")
    return indexed(name, inputs, labels, len(x), class_names)


def indexed(name: str, inputs: Any, labels: Labels | None, count: int, class_names: tuple[str, ...] = ()) -> Raw:
    return Raw(name, inputs, labels, np.arange(count), lambda row: f"{name}, example {row}", class_names=class_names)


def as_inputs(name: str, x: Array) -> ArrayInputs:
    if x.dtype.kind not in "fiub":
        raise UsageError(f"{name}: x must hold numbers, not {x.dtype}; give text columns as a DataFrame or a table")
    if x.ndim == 0 or x.size == 0:
        raise UsageError(f"{name}: x has no examples (its shape is {list(x.shape)})")
    _check_finite(name, "x", x)
    if x.ndim == 1 or (x.ndim == 3 and x.dtype == np.uint8):
        x = x[:, None]
    elif x.ndim == 4 and x.dtype == np.uint8 and x.shape[3] in (1, 3, 4) and x.shape[1] not in (1, 3, 4):
        x = x.transpose(0, 3, 1, 2)
    return ArrayInputs(name, x)


def as_labels(name: str, y: Array) -> Labels:
    if y.ndim == 0 or y.size == 0:
        raise UsageError(f"{name}: y needs a label for each example (its shape is {list(y.shape)})")
    if y.shape[1:] == (1,):
        y = y[:, 0]
    if y.dtype.kind == "O":
        values = y.ravel().tolist()
        if gaps := [index for index, value in enumerate(values) if not isinstance(value, str | int | float)]:
            raise UsageError(f"{name}, example {gaps[0]}: {values[gaps[0]]!r:.60} is no label; remove the example")
        _check_finite(name, "y", np.array([value if isinstance(value, float) else 0.0 for value in values]))
        y = np.array(values).reshape(y.shape)
    if y.dtype.kind in "US":
        text = Text.of(np.char.decode(y, errors="replace") if y.dtype.kind == "S" else y)
        if "" in text.words:
            row = np.argwhere(text.codes == text.words.index(""))[0, 0]
            raise UsageError(f"{name}, example {row}: the label is empty; remove the example")
        return text
    if y.dtype.kind not in "fiub":
        raise UsageError(f"{name}: y must hold numbers or text, not {y.dtype}")
    _check_finite(name, "y", y)
    return y if y.dtype.kind == "f" else y.astype(np.int64, copy=False)


def _check_finite(name: str, part: str, values: Array) -> None:
    if values.dtype.kind == "f" and not -LARGEST_VALUE <= float(values.min()) <= float(values.max()) <= LARGEST_VALUE:
        where = np.argwhere(~(np.abs(values, dtype=np.float64) <= LARGEST_VALUE))[0]
        raise UsageError(f"{name}, example {where[0]}: {part} holds {values[tuple(where)]}; remove or replace it")
