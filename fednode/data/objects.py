"""Data given as Python objects: Datasets, (x, y) pairs and DataFrames."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fednode.data.arrays import from_arrays
from fednode.data.files import read_path
from fednode.data.lazy import as_array, from_dataset
from fednode.data.raw import Raw, ReadRequest
from fednode.errors import UsageError


def is_path(thing: Any) -> bool:
    return isinstance(thing, str | PathLike)


def _is_frame(thing: Any) -> bool:
    return hasattr(thing, "columns") and hasattr(thing, "iloc")


def _has_axes(thing: Any) -> bool:
    return len(getattr(thing, "shape", ())) > 0


def _is_dataset(thing: Any) -> bool:
    plain = isinstance(thing, list | tuple | range | Mapping | bytes) or is_path(thing) or hasattr(thing, "shape")
    return not plain and hasattr(thing, "__getitem__") and hasattr(thing, "__len__")


def _is_pair(thing: Any) -> bool:
    if not isinstance(thing, tuple | list) or len(thing) != 2:
        return False
    x, y = thing
    if _is_frame(x) and _is_frame(y):
        return not set(x.columns) & set(y.columns)
    if not (isinstance(y, list | tuple | range) or _has_axes(y)):
        return False
    return not _is_pair(y) and (hasattr(x, "shape") or (isinstance(x, list) and not _is_example_list(x)))


def _is_example_list(thing: Any) -> bool:
    """A list of (input, label) tuples, which torch takes for a Dataset."""
    if not (isinstance(thing, list) and thing and isinstance(thing[0], tuple) and len(thing[0]) == 2):
        return False
    x, y = thing[0]
    return bool(isinstance(x, list) or _has_axes(x)) and not (isinstance(y, list) or _has_axes(y))


def is_one_data_set(thing: Any) -> bool:
    return is_path(thing) or _is_frame(thing) or _is_dataset(thing) or _is_example_list(thing) or _is_pair(thing)


def by_node(thing: Any) -> list[tuple[str, Any]]:
    """Each node's name and data, if there is a data set for each."""
    if isinstance(thing, Mapping) and not hasattr(thing, "target"):
        return [(str(name), part) for name, part in thing.items()]
    if isinstance(thing, list | tuple) and not is_one_data_set(thing):
        return [(str(number), part) for number, part in enumerate(thing)]
    return []


def read_object(name: str, thing: Any, request: ReadRequest) -> tuple[Raw, Raw | None]:
    """One data set, and the test set that comes with it."""
    return read_path(Path(thing), request) if is_path(thing) else (_read(name, thing, request), None)


def _read(name: str, thing: Any, request: ReadRequest) -> Raw:
    if _is_frame(thing):
        return _from_frame(name, thing, request)
    if _is_dataset(thing) or _is_example_list(thing):
        if (tensors := _tensors(name, thing)) is None:
            return from_dataset(name, thing, request.labelled)
        thing = tensors if len(tensors) == 2 else tensors[0] if len(tensors) == 1 else thing
    if _is_pair(thing):
        x, y = thing
        if _is_frame(x):
            return _from_frame(name, _with_labels(name, x, y, request) if request.labelled else x, request)
        return from_arrays(name, as_array(name, x), as_array(name, y) if request.labelled else None)
    if not request.labelled and (hasattr(thing, "shape") or isinstance(thing, list)):
        return from_arrays(name, as_array(name, thing), None)
    hint = "; give its .dataset" if hasattr(thing, "batch_sampler") else ""
    raise UsageError(
        f"{name} must be a Dataset of (input, label) items with a length, an (x, y) pair or a DataFrame, "
        f"but this is a {type(thing).__name__}{hint}"
    )


def _from_frame(name: str, frame: Any, request: ReadRequest) -> Raw:
    from fednode.data.table import from_sheet
    from fednode.data.table_files import frame_sheet

    return from_sheet(frame_sheet(name, frame, request.reading), request)


def _with_labels(name: str, frame: Any, y: Any, request: ReadRequest) -> Any:
    labels, header = as_array(name, y), request.reading.label or "label"
    if labels.size != len(labels) or len(labels) != len(frame):
        raise UsageError(f"{name}: y must hold one label for each of the {len(frame):,} rows, not {list(labels.shape)}")
    if header in frame.columns:
        raise UsageError(
            f"{name}: x has a column {header!r}, which would give the answer away; give the DataFrame alone"
        )
    return frame.assign(**{header: labels.ravel()})


def _tensors(name: str, dataset: Any) -> tuple[Any, ...] | None:
    """The arrays behind a TensorDataset, or Subsets and concatenations of them. A subclass may do anything."""
    if type(dataset).__module__ != "torch.utils.data.dataset":
        return None
    match type(dataset).__name__:
        case "TensorDataset":
            return tuple(as_array(name, tensor) for tensor in dataset.tensors)
        case "Subset" if whole := _tensors(name, dataset.dataset):
            return tuple(array[as_array(name, dataset.indices).astype(np.int64)] for array in whole)
        case "ConcatDataset" if all(parts := [_tensors(name, part) or () for part in dataset.datasets]):
            if len({tuple(array.shape[1:] for array in part) for part in parts}) == 1:
                return tuple(map(np.concatenate, zip(*parts, strict=True)))
    return None
