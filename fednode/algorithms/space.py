"""Moves between weights and the one vector of their trainable parts."""

import numpy as np

from fednode.algorithms.base import Vector
from fednode.wire.layout import Layout, Part, Weights


class Space:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._trainable = [index for index, part in enumerate(layout.parts) if part.trainable]
        wide = [layout.parts[index].dtype for index in self._trainable if layout.parts[index].dtype.itemsize > 4]
        self.dtype = np.result_type(np.float32, *wide)
        self.part = Part(self.dtype, True, sum(layout.parts[index].size for index in self._trainable))

    def vector(self, weights: Weights) -> Vector:
        if len(self._trainable) == 1:
            return weights[self._trainable[0]].astype(self.dtype, copy=False)
        return np.concatenate(
            [np.empty(0, self.dtype), *(weights[index].astype(self.dtype) for index in self._trainable)]
        )

    def weights(self, vector: Vector, buffers: Weights) -> Weights:
        """The vector's values, with the untrained parts of `buffers`."""
        parts, start = list(buffers), 0
        for index in self._trainable:
            part = self.layout.parts[index]
            parts[index] = np.ascontiguousarray(vector[start : start + part.size], part.dtype)
            start += part.size
        return tuple(parts)
