"""The keys that name code or files. Their values never cross the broker."""

from collections.abc import Callable

from fednode.schemas.base import is_code
from fednode.schemas.data import NAMED_SOURCES, ON_NODES


def _always(_value: str) -> bool:
    return True


LOCAL_KEYS: dict[str, Callable[[str], bool]] = {
    "learner": _always,
    "model.kind": is_code,
    "model.weights": _always,
    "train.loss": is_code,
    "train.metrics": is_code,
    "data.source": lambda source: source not in (*NAMED_SOURCES, ON_NODES),
    "data.path": _always,
    "data.test": _always,
    "data.partition.path": _always,
}
"""For each dotted key, whether a given value names code or a file. Such a value is made absolute when the
configuration is read, and stands as `OWN` in a plan."""
