"""Separates Python objects from the settings that they were given among."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fednode.runs.config_file import as_layer
from fednode.schemas.base import OWN
from fednode.schemas.data import Data
from fednode.schemas.sharing import Tree, flatten, nest
from fednode.supplied import Supplied

_SHORT = {
    "model": "model.kind",
    "data": "data.source",
    "test": "data.test",
    "algorithm": "algorithm.kind",
    "loss": "train.loss",
    "metrics": "train.metrics",
    "label": "data.label",
    "partition": "data.partition",
}
_SUPPLIED_AS = {
    "model.kind": "model",
    "data.source": "data",
    "data.test": "test",
    "learner": "learner",
    "algorithm.kind": "algorithm",
    "train.loss": "loss",
    "train.metrics": "metrics",
}


def split_settings(*given: Mapping[str, Any]) -> tuple[list[Tree], Supplied]:
    """Layers with `OWN` in place of each object, and the objects. Keys may be dotted."""
    layers: list[Tree] = []
    objects: dict[str, Any] = {}

    def take(key: str, value: Any) -> Any:
        if key in _SUPPLIED_AS and not isinstance(value, str | PathLike | None):
            objects[_SUPPLIED_AS[key]] = value
            return OWN
        if isinstance(value, Mapping):
            return {name: take(f"{key}.{name}", inner) for name, inner in value.items()}
        if isinstance(value, PathLike):
            return Path(value)
        return (
            value.tolist()
            if isinstance(value, np.generic | np.ndarray)
            else list(value)
            if isinstance(value, range)
            else value
        )

    for settings in given:
        for key, value in settings.items():
            key = key if _is_section(key, value) else _SHORT.get(key, key)
            layers.append(as_layer(nest({key: take(key, value)}), Path.cwd()))
    return layers, Supplied(**objects)


def _is_section(key: str, value: Any) -> bool:
    """A dict under `data` is either its keys, or each node's examples."""
    if key not in ("model", "data", "algorithm") or not isinstance(value, Mapping):
        return False
    plain = all(isinstance(inner, str | int | float | None) for _, inner in flatten(value))
    return key != "data" or plain or value.keys() <= Data.model_fields.keys()
