"""Turns outputs into scores. Examples are scored in fixed chunks, so it makes no difference who scores which."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fednode.data.examples import ArrayExamples, Examples
from fednode.errors import UsageError
from fednode.jobs import Score
from fednode.learning.objective import Objective, predicted_classes
from fednode.schemas.base import OWN
from fednode.schemas.dataset import UNSCORED, DataDescription
from fednode.schemas.training import Train
from fednode.supplied import Supplied
from fednode.usercode import load_function
from fednode.wire.layout import Array

_CHUNK_VALUES = 400_000


@dataclass(slots=True)
class Tally:
    """One model's sums over one chunk."""

    examples: int
    counted: int
    """The targets that count, which the loss and the accuracy are means over."""
    loss: float
    correct: int | None = None
    errors: Array | None = None
    """For each regression target, the sums of: absolute error, squared error, the target, and its square."""
    kept: tuple[Array, Array] | None = None
    """The outputs and targets, where the user's metrics need them."""


def chunk_rows(input_values: int, output_values: int = 0) -> int:
    """How many examples of this size to score at a time."""
    return max(8, min(2048, _CHUNK_VALUES // max(input_values, output_values // 8, 1)))


def chunk_rows_for(description: DataDescription) -> int:
    return chunk_rows(math.prod(description.input_shape), math.prod(description.target_shape) * description.outputs)


class Scorer:
    def __init__(self, train: Train, supplied: Supplied, objective: Objective) -> None:
        self.objective = objective
        self.own: Mapping[str, Callable[..., Any]] = {}
        if train.metrics == OWN and supplied.metrics is not None:
            self.own = supplied.metrics
            if not isinstance(self.own, Mapping) or not all(map(callable, self.own.values())):
                raise UsageError("metrics: give a dict from each metric's name to a function of (outputs, targets)")
        elif train.metrics is not None:
            self.own = {train.metrics.rpartition(":")[2]: load_function("train.metrics", train.metrics)}
        description = objective.description
        self._scale = np.array(description.target_scale or 1.0)
        self._mean = np.array(description.target_mean or 0.0)

    def tally(self, outputs: Any, targets: Tensor) -> Tally:
        if self.objective.own is None:
            rows, flat = self.objective.aligned(outputs, targets)
            tally = self.tallies(rows[None], flat[None])[0]
            tally.examples = len(targets)
        else:
            loss = float(self.objective.loss(outputs, targets))
            try:
                rows, flat = self.objective.aligned(outputs, targets)
            except UsageError:  # Only the user's loss and metrics know what these outputs mean.
                tally = Tally(len(targets), len(targets), 0.0)
            else:
                tally = self.tallies(rows[None], flat[None])[0]
            tally.examples, tally.loss = len(targets), loss * tally.counted
        if self.own:
            if not isinstance(outputs, Tensor):
                raise UsageError(f"train.metrics needs one tensor from the model, not a {type(outputs).__name__}")
            tally.kept = as_numbers(outputs), targets.cpu().numpy()
        return tally

    def tallies(self, outputs: Tensor, targets: Tensor) -> list[Tally]:
        """The built-in sums of several models at once, from their aligned outputs and targets."""
        models, rows = targets.shape[:2]
        losses = [0.0] * models
        if self.objective.own is None:
            each = self.objective.each(outputs.flatten(0, 1), targets.flatten(0, 1))
            losses = each.view(models, rows).sum(1).tolist()
        if self.objective.classifies:
            counted = (targets != UNSCORED).sum(1).tolist()
            correct = (predicted_classes(outputs) == targets).sum(1).tolist()
            return [Tally(rows, *sums) for sums in zip(counted, losses, correct, strict=True)]
        truth = targets.cpu().double()
        error = outputs.cpu().double() - truth
        sums = torch.stack([error.abs(), error.square(), truth, truth.square()], 1).sum(2).numpy()
        return [Tally(rows, rows, loss, errors=errors) for loss, errors in zip(losses, sums, strict=True)]

    def score(self, tallies: Sequence[Tally], on_node: bool = False) -> Score:
        """The score over these chunks. `on_node` says that they are one node's share of the test rows."""
        counted = max(1, sum(tally.counted for tally in tallies))
        metrics = {"loss": sum(tally.loss for tally in tallies) / counted}
        if tallies[0].correct is not None:
            metrics["accuracy"] = sum(tally.correct or 0 for tally in tallies) / counted
        if errors := [tally.errors for tally in tallies if tally.errors is not None]:
            metrics |= self._regression_metrics(np.sum(errors, axis=0) / counted, on_node)
        if kept := [tally.kept for tally in tallies if tally.kept is not None]:
            metrics |= self._own_metrics(*map(np.concatenate, zip(*kept, strict=True)))
        return Score(sum(tally.examples for tally in tallies), metrics)

    def _regression_metrics(self, means: Array, on_node: bool) -> dict[str, float]:
        absolute, squared, target, target_squared = means
        variance = target_squared - target**2
        if on_node and self.objective.description.target_scale:
            # Against the whole federation's variance, the nodes' mean R² is that of their pooled rows.
            variance = target_squared = np.ones_like(variance)
        varies = variance > 1e-12 * target_squared
        r2 = np.where(varies, 1 - squared / np.where(varies, variance, 1), squared == 0)
        return {
            "r2": float(r2.mean()),
            "mae": float((absolute * self._scale).mean()),
            "rmse": math.sqrt((squared * self._scale**2).mean()),
        }

    def _own_metrics(self, outputs: Array, targets: Array) -> dict[str, float]:
        if not self.objective.classifies and outputs.size == targets.size:
            outputs, targets = (
                (array.reshape(targets.shape) * self._scale + self._mean).astype(array.dtype)
                for array in (outputs, targets)
            )
        metrics: dict[str, float] = {}
        for name, function in self.own.items():
            given = function(torch.tensor(outputs), torch.tensor(targets))
            for key, value in given.items() if isinstance(given, Mapping) else [(name, given)]:
                try:
                    metrics[str(key)] = float(value)
                except (TypeError, ValueError, RuntimeError):
                    raise UsageError(f"train.metrics: '{key}' must be one number, not {value!r:.60}") from None
        return metrics


def as_numbers(outputs: Tensor) -> Array:
    """Outputs as an array of a dtype that NumPy has."""
    return outputs.to("cpu", torch.promote_types(outputs.dtype, torch.float32)).contiguous().numpy()


def read_rows(examples: Examples, rows: Array | range) -> tuple[Array, Array]:
    """The inputs and targets of these rows, which are only to be read."""
    if not isinstance(rows, range):
        return examples.take(rows)
    if type(examples) is ArrayExamples:
        return examples.x[rows.start : rows.stop], examples.y[rows.start : rows.stop]
    return examples.take(np.arange(rows.start, rows.stop))
