"""The weighted mean of several nodes' weights."""

import numpy as np

from fednode.wire.layout import Array, Weights, is_fractional

_BLOCK = 32_768


class _FloatSum:
    """Sums in double precision, where the rounding is too small to show in the result."""

    def __init__(self, first: Array, weight: float) -> None:
        self._dtype = first.dtype
        self._total: Array = first.astype(np.complex128 if first.dtype.kind == "c" else np.float64)
        self._total *= weight
        blocks = [slice(start, start + _BLOCK) for start in range(0, len(first), _BLOCK)]
        self._blocks = [(block, self._total[block]) for block in blocks]

    def add(self, values: Array, weight: float) -> None:
        for block, total in self._blocks:
            wide = values[block].astype(total.dtype)
            wide *= weight
            total += wide

    def mean(self, total_weight: float) -> Array:
        return np.divide(self._total, total_weight, out=self._total).astype(self._dtype)


class _OffsetSum:
    """For values with no wider type: sums the differences from the first, so that what all agree on stays exact."""

    def __init__(self, first: Array, _weight: float) -> None:
        self._first, self._total = first.copy(), np.zeros(len(first))

    def add(self, values: Array, weight: float) -> None:
        differs = np.flatnonzero(values != self._first)
        mine, first = values[differs], self._first[differs]
        if not is_fractional(values.dtype):
            mine, first = mine.astype(np.int64), first.astype(np.int64)
        self._total[differs] += weight * (mine - first)

    def mean(self, total_weight: float) -> Array:
        result, moved = self._first, np.flatnonzero(self._total)
        offset = self._total[moved] / total_weight
        if is_fractional(result.dtype):
            result[moved] += offset
        else:
            result[moved] = result[moved].astype(np.int64) + np.rint(offset).astype(np.int64)
        return result


class WeightedMean:
    """Takes weights one at a time. Integers are rounded to the nearest; booleans go by weighted majority."""

    def __init__(self) -> None:
        self.total_weight = 0.0
        self._sums: list[_FloatSum | _OffsetSum] = []

    def add(self, weights: Weights, weight: float) -> None:
        weight = float(weight)
        if self.total_weight:
            for total, values in zip(self._sums, weights, strict=True):
                total.add(values, weight)
        else:
            self._sums = [
                (_FloatSum if is_fractional(values.dtype) and values.dtype != np.float64 else _OffsetSum)(
                    values, weight
                )
                for values in weights
            ]
        self.total_weight += weight

    def finish(self) -> Weights:
        sums, self._sums = self._sums, []
        return tuple(total.mean(self.total_weight) for total in sums)
