"""Named tensors to flat buffers, and back."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import zip_longest
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from fednode.schemas.layout import DType, LayoutSpec, TensorSpec

Array = NDArray[Any]
Weights = tuple[Array, ...]
"""One flat array for each part of a layout. They are shared freely, so nothing changes them in place."""


class LayoutError(ValueError):
    """Tensors that do not fit the layout."""


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  It gives NumPy that name, and can take a second to load.
    return np.dtype(name)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_fractional(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "iub"


@dataclass(frozen=True)
class Part:
    """All tensors of one dtype that are trained, or all that are not, end to end in the layout's order."""

    dtype: np.dtype[Any]
    trainable: bool
    size: int


@dataclass(frozen=True)
class Place:
    part: int
    start: int
    stop: int
    shape: tuple[int, ...]


class Layout:
    """Where each tensor lies in the flat parts. Tied tensors lie in one place."""

    def __init__(self, spec: LayoutSpec) -> None:
        self.spec = spec
        self.places: dict[str, Place] = {}
        sizes: dict[tuple[str, bool], int] = {}
        for tensor in spec.tensors:
            if tensor.tied_to is not None:
                self.places[tensor.name] = self.places[tensor.tied_to]
                continue
            group = (tensor.dtype, tensor.trainable)
            start = sizes.get(group, 0)
            sizes[group] = start + math.prod(tensor.shape)
            self.places[tensor.name] = Place(list(sizes).index(group), start, sizes[group], tensor.shape)
        self.parts = tuple(Part(dtype_named(dtype), trainable, size) for (dtype, trainable), size in sizes.items())
        self.nbytes = sum(part.size * part.dtype.itemsize for part in self.parts)

    @classmethod
    def of(cls, tensors: Mapping[str, Array], buffers: Collection[str] = (), frozen: str = "") -> "Layout":
        """The layout of these tensors. Those that are the same view of the same memory are tied."""
        specs: list[TensorSpec] = []
        first_at: dict[object, TensorSpec] = {}
        for name, array in tensors.items():
            if array.dtype.name not in get_args(DType):
                raise LayoutError(f"tensor '{name}' has dtype {array.dtype}; use one of {', '.join(get_args(DType))}")
            trainable = name not in buffers and is_fractional(array.dtype)
            spec = TensorSpec(name=name, shape=array.shape, dtype=array.dtype.name, trainable=trainable)
            first = first_at.setdefault((array.ctypes.data, array.shape, array.strides, array.dtype), spec)
            tied = first is not spec and array.size > 0
            specs.append(first.model_copy(update={"name": name, "tied_to": first.name}) if tied else spec)
        return cls(LayoutSpec(tensors=tuple(specs), frozen=frozen))

    @cached_property
    def fingerprint(self) -> str:
        return sha256(self.spec.model_dump_json().encode()).hexdigest()[:16]

    def difference(self, theirs: LayoutSpec) -> str | None:
        """The first way in which another node's model differs from this one."""
        for mine, other in zip_longest(self.spec.tensors, theirs.tensors):
            if mine != other:
                return f"this model has {mine or 'no more tensors'} where theirs has {other or 'no more tensors'}"
        return None if self.spec.frozen == theirs.frozen else "the frozen tensors hold different values"

    def empty(self) -> Weights:
        return tuple(np.empty(part.size, part.dtype) for part in self.parts)

    def unpack(self, weights: Weights) -> dict[str, Array]:
        """Views of the weights, by name."""
        return {name: weights[at.part][at.start : at.stop].reshape(at.shape) for name, at in self.places.items()}

    def pack(self, tensors: Mapping[str, Array]) -> Weights:
        """A flat copy of the tensors, in the layout's dtypes. Names and shapes must match exactly."""
        if tensors.keys() != self.places.keys():
            name = min(map(str, tensors.keys() ^ self.places.keys()))
            raise LayoutError(f"tensor '{name}' is {'missing' if name in self.places else 'not part of the model'}")
        weights = self.empty()
        views = self.unpack(weights)
        for spec in self.spec.tensors:
            array, view = tensors[spec.name], views[spec.name]
            if array.shape != view.shape:
                raise LayoutError(f"tensor '{spec.name}' has shape {list(array.shape)}, not {list(view.shape)}")
            with np.errstate(all="ignore"):
                stored = array.astype(view.dtype, copy=False)
            if stored is not array and not is_fractional(view.dtype) and not np.array_equal(stored, array):
                raise LayoutError(f"tensor '{spec.name}' holds values that {view.dtype} cannot")
            if spec.tied_to is None:
                view[...] = stored
            elif array is not tensors[spec.tied_to] and not np.array_equal(stored, view, equal_nan=True):
                raise LayoutError(f"tensor '{spec.name}' is tied to '{spec.tied_to}', but their values differ")
        return weights

    def name_at(self, part: int, index: int) -> str:
        return next(name for name, at in self.places.items() if at.part == part and at.start <= index < at.stop)
