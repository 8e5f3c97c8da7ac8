"""Data as it was read: not yet split, scaled or numbered."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from fednode.data.words import Text
from fednode.schemas.dataset import DataDescription, Form, InputSummary
from fednode.wire.layout import Array

Labels = Array | Text


class Inputs(Protocol):
    @property
    def form(self) -> Form: ...

    def summarise(self, training: Array, normalize: bool) -> InputSummary:
        """Statistics come from the `training` rows alone."""

    def encode(self, description: DataDescription, rows: Array) -> Array:
        """These rows, as the model takes them."""


@dataclass(frozen=True)
class Raw:
    name: str
    """What messages call it."""
    inputs: Inputs
    labels: Labels | None
    rows: Array
    """The rows to use, rising. Rows that `data.missing` drops are left out."""
    place: Callable[[int], str]
    """Where a row's label is, for messages."""
    label_column: str | None = None
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What was dropped or filled."""


@dataclass(frozen=True)
class Source:
    """What `data.source` holds: one data set to split, or one for each node."""

    whole: Raw | None = None
    groups: dict[str, Array] | None = None
    """Each node's rows of `whole`, where a site column or a partition file decides them."""
    by_node: dict[str, Callable[[], Raw]] = field(default_factory=dict)
    test: Raw | None = None
