"""The `data:` section."""

from typing import ClassVar, Literal

from pydantic import Field

from fednode.schemas.base import Choice, Count, Positive, Section

NAMED_SOURCES = ("digits", "synthetic", "mnist", "fashion-mnist", "cifar10", "cifar100")
ON_NODES = "nodes"


class Holdout(Section):
    short_for = "fraction"

    fraction: float = Field(0.2, ge=0, lt=1)
    by: Literal["random", "last"] = "random"


class Partition(Choice):
    kinds: ClassVar = {
        "iid": (),
        "sorted": (),
        "shards": ("per_node",),
        "dirichlet": ("alpha",),
        "labels": ("per_node",),
        "quantity": ("alpha",),
    }

    kind: str = "iid"
    per_node: Count = 2
    alpha: Positive = 0.5


class Data(Section):
    short_for = "source"

    source: str = "digits"
    path: str | None = None
    label: str | None = None
    test: str | None = None
    holdout: Holdout = Field(default_factory=Holdout)
    samples_per_node: Count | None = None
    partition: Partition = Field(default_factory=Partition)
    normalize: bool = False
    augment: bool = False
