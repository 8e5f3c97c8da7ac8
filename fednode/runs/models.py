"""The model files that a finished run leaves."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from fednode.algorithms.mean import WeightedMean
from fednode.roles.host import Outcome, Tensors
from fednode.runs.files import replacing, write_text
from fednode.schemas.base import COORDINATOR

MODEL = "model.safetensors"
BEST = "best.safetensors"
DESCRIPTION = "data.json"


def write_models(folder: Path, outcomes: Mapping[str, Outcome]) -> str | None:
    """Returns the SHA-256 of the main model's file, if there is a model."""
    models = {owner: outcome.model for owner, outcome in outcomes.items() if outcome.model is not None}
    if not models:
        return None
    main = COORDINATOR if COORDINATOR in models else next(iter(models))
    single = main == COORDINATOR or len(outcomes) == 1
    for owner, tensors in models.items():
        if owner != COORDINATOR and (len(outcomes) > 1 or outcomes[owner].is_part):
            _write(folder / "nodes" / f"{owner}.safetensors", tensors, durable=False)
            if outcomes[owner].is_part:
                _describe(folder / "nodes" / f"{owner}.json", outcomes[owner])
        if (best := outcomes[owner].best) is not None:
            _write(folder / BEST if single else folder / "best" / f"{owner}.safetensors", best, durable=single)
    if outcomes[main].is_part:
        _write(folder / MODEL, {name: array for tensors in models.values() for name, array in tensors.items()})
    else:
        _write(folder / MODEL, models[main] if single else _mean(list(models.values())))
    _describe(folder / DESCRIPTION, outcomes[main])
    with (folder / MODEL).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _describe(path: Path, outcome: Outcome) -> None:
    if outcome.description:
        write_text(path, outcome.description.model_dump_json(indent=2) + "\n")


def _mean(models: list[Tensors]) -> Tensors:
    mean, first = WeightedMean(), models[0]
    for model in models:
        mean.add(tuple(model[name].reshape(-1) for name in first), 1)
    return {name: flat.reshape(first[name].shape) for name, flat in zip(first, mean.finish(), strict=True)}


def _write(path: Path, tensors: Tensors, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as draft:
        save_file({name: np.asarray(array, order="C") for name, array in tensors.items()}, draft)
