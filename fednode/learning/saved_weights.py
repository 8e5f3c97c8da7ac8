"""Starts a module from saved weights."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fednode.errors import UsageError
from fednode.learning.patterns import select
from fednode.learning.tensors import first_names
from fednode.schemas.training import Model

_FRESH = "name it in model.fresh to start it anew"


def start_from_saved(module: nn.Module, model: Model) -> None:
    path = Path(str(model.weights))
    if path.is_dir():
        path /= "model.safetensors"
    saved, tensors = _read(path), module.state_dict()
    fresh = select("model.fresh", model.fresh, module)
    firsts = first_names(tensors)
    # A file may hold a tied tensor under any one of its names.
    sources = {firsts[name]: name for name in saved if name in firsts}
    for name, tensor in tensors.items():
        if name in fresh:
            continue
        if firsts[name] not in sources:
            raise UsageError(f"model.weights: {path.name} has no tensor '{name}'; check the file, or {_FRESH}")
        value = saved[sources[firsts[name]]]
        if value.shape != tensor.shape:
            raise UsageError(
                f"model.weights: '{name}' has shape {list(value.shape)} in {path.name} and {list(tensor.shape)} "
                f"in the model; check the file, or {_FRESH}"
            )
        tensor.copy_(value)
    if not fresh and (stray := [name for name in saved if name not in tensors]):
        raise UsageError(f"model.weights: the model has no tensor '{stray[0]}', so {path.name} is another model's")


def _read(path: Path) -> Mapping[str, Tensor]:
    if not path.is_file():
        raise UsageError(f"model.weights: there is no file {path}")
    advice = "save it with safetensors, or with torch.save(model.state_dict(), path)"
    try:
        saved = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        raise UsageError(f"model.weights: {path.name} is damaged or holds more than tensors; {advice}") from error
    if not isinstance(saved, Mapping) or not all(isinstance(value, Tensor) for value in saved.values()):
        raise UsageError(f"model.weights: {path.name} does not map names to tensors; {advice}")
    return saved
