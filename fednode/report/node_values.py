"""A value for each node in each round."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from fednode.wire.layout import Array

MOST_CELLS = 5_000_000


class NodeValues:
    """Past `MOST_CELLS`, it forgets the rounds that it was given first."""

    def __init__(self, typecode: str, blank: float) -> None:
        self._blank: array[Any] = array(typecode, [blank])
        self._columns: dict[int, array[Any]] = {}
        self._cells = 0

    def put(self, round_: int, node: int, value: float) -> None:
        column = self._columns.get(round_)
        if column is None:
            column = self._columns[round_] = self._blank * 0
        if node >= len(column):
            self._cells += node + 32 - len(column)
            column.extend(self._blank * (node + 32 - len(column)))
            while self._cells > MOST_CELLS:
                self._cells -= len(self._columns.pop(next(iter(self._columns))))
        column[node] = value

    def get(self, round_: int, node: int) -> Any:
        column = self._columns.get(round_, ())
        return column[node] if node < len(column) else self._blank[0]

    @property
    def rounds(self) -> list[int]:
        return sorted(self._columns)

    def matrix(self, rounds: Sequence[int], nodes: int) -> Array:
        """A row for each round."""
        matrix = np.full((len(rounds), nodes), self._blank[0], self._blank.typecode)
        for row, round_ in zip(matrix, rounds, strict=True):
            column = self._columns.get(round_, self._blank)[:nodes]
            row[: len(column)] = column
        return matrix
