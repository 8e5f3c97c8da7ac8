"""Uses a finished run's model on new data."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from fednode.data.load import read_for_model
from fednode.errors import UsageError, one_line
from fednode.jobs import Score
from fednode.learning.inference import module_outputs, score_module
from fednode.learning.models import build_module
from fednode.learning.split_network import SplitNetwork
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.supplied import Supplied
from fednode.wire.layout import Array


class Run(Protocol):
    supplied: Supplied

    @property
    def config(self) -> Config: ...

    @property
    def description(self) -> DataDescription: ...

    @property
    def parts(self) -> list[DataDescription]: ...

    def model_file(self, node: str | None = None, *, best: bool = False) -> Path: ...


@dataclass(frozen=True)
class Predictions:
    origins: Array
    values: Array
    probabilities: Array | None
    notes: tuple[str, ...]


def trained_module(run: Run, node: str | None = None, *, best: bool = False) -> nn.Module:
    config, file = run.config, run.model_file(node, best=best)
    if run.parts:
        module: nn.Module = SplitNetwork(config, run.description, [part.input_shape[0] for part in run.parts])
        files = [file, *map(run.model_file, config.node_ids)]
    else:
        module, files = build_module(config, run.supplied, run.description), [file]
    try:
        module.load_state_dict({name: tensor for each in files for name, tensor in load_file(each).items()})
    except (SafetensorError, RuntimeError) as error:
        raise UsageError(f"{file} does not load into the run's model: {one_line(error):.400}") from None
    return module.eval()


def evaluate(run: Run, module: nn.Module, data: Any) -> tuple[Score, tuple[str, ...]]:
    """The score, and notes on how the data was read."""
    read = read_for_model(run.description, _as_path(data), need_labels=True)
    return score_module(module, read.examples, run.config, run.supplied, run.description), read.notes


def predict(run: Run, module: nn.Module, data: Any) -> Predictions:
    description = run.description
    read = read_for_model(description, _as_path(data), need_labels=False)
    if not len(read.examples):
        raise UsageError("there are no examples to predict")
    outputs = module_outputs(module, read.examples.take(np.arange(len(read.examples)))[0])
    if description.task == "regression":
        values = outputs.reshape(len(outputs), -1) * (description.target_scale or 1) + (description.target_mean or 0)
        return Predictions(read.origins, values[:, 0] if values.shape[1] == 1 else values, None, read.notes)
    if run.config.train.loss == "bce":
        outputs = np.stack([np.zeros(len(outputs)), outputs.reshape(-1)], axis=-1)
    # Classes lie on the last axis, unless the targets' shape shows that they lie before it.
    if outputs.shape[1:-1] != description.target_shape and outputs.shape[2:] == description.target_shape:
        outputs = np.moveaxis(outputs, 1, -1)
    odds = np.exp(outputs - outputs.max(-1, keepdims=True))
    named = description.classes and outputs.shape[-1] >= len(description.classes)
    likeliest = outputs[..., : len(description.classes) if named else None].argmax(-1)
    values = _labels(description.classes)[likeliest] if named else likeliest
    return Predictions(read.origins, values, odds / odds.sum(-1, keepdims=True), read.notes)


def _labels(classes: tuple[str, ...]) -> Array:
    """Classes that are whole numbers stay numbers, so that they compare equal to the labels."""
    return np.array(classes, np.int64 if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes) else str)


def _as_path(data: Any) -> Any:
    return Path(data) if isinstance(data, str | PathLike) else data
