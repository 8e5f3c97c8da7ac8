"""Data as it was read: not yet split, scaled or numbered."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, Self

from fednode.data.words import Text
from fednode.schemas.data import Reading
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
    """What was dropped, filled or not used."""
    origins: Array | None = None
    """Each row's number in its file, or its own file's name."""
    sites: dict[str, Array] = field(default_factory=dict)
    """The rows of each value in the site column."""


@dataclass(frozen=True)
class ReadRequest:
    """How to read a file or an object."""

    reading: Reading
    agreed: DataDescription | None = None
    labelled: bool = True
    classifying: bool = False
    """Whether the labels are known to be classes."""

    @classmethod
    def under(cls, agreed: DataDescription, labelled: bool = True) -> Self:
        return cls(agreed.reading, agreed, labelled, agreed.task == "classification")


@dataclass(frozen=True)
class Source:
    """What `data.source` holds: one data set to split, or one for each node."""

    whole: Raw | None = None
    groups: dict[str, Array] | None = None
    """Each node's rows of `whole`, where a site column or a partition file decides them."""
    by_node: dict[str, Callable[[], Raw]] = field(default_factory=dict)
    test: Raw | None = None

    @property
    def roster(self) -> tuple[str, ...] | None:
        return tuple(self.groups or self.by_node) or None
