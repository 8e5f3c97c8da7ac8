"""The `learner:` hook: training in any framework, or in none."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal, Protocol

import numpy as np

from fednode.errors import UsageError
from fednode.jobs import Failure, Score, ScoreJob, State, Trained, TrainJob
from fednode.learning.arrays import as_array
from fednode.reseeding import seeded_globals
from fednode.schemas.messages import MAX_METRICS
from fednode.seeds import derive
from fednode.usercode import blamed_on, describe_error
from fednode.wire.layout import Array, Layout, LayoutError, Weights, is_bfloat16


@dataclass(frozen=True)
class Context:
    round: int
    """From 1."""
    node: str
    seed: int
    """Differs by run seed, node, round and attempt. It fits in 32 bits."""
    state: dict[str, Any]
    """Kept between rounds and checkpointed, if the round's update counts. Holds JSON values and arrays."""


@dataclass(frozen=True)
class Fit:
    weights: Mapping[str, Any]
    examples: int
    metrics: Mapping[str, float] = field(default_factory=dict)
    steps: int | None = None


class Learner(Protocol):
    """It may also have `evaluate(weights) -> Score | None`, and `buffers`: the names that are not trained."""

    def initial_weights(self) -> Mapping[str, Any]: ...

    def fit(self, weights: dict[str, Array], context: Context) -> Fit: ...


class LearnerEngine:
    """One node's learner, or the coordinator's."""

    def __init__(self, make: Callable[[str | None], Learner], node: str | None, seed: int, name: str) -> None:
        self._node, self._seed, self._name = node, seed, name
        with blamed_on(f"learner: {name}"), seeded_globals(derive(seed, "initial weights")):
            self._learner = make(node)
            for method in ("initial_weights", "fit"):
                if not callable(getattr(self._learner, method, None)):
                    raise UsageError(
                        f"learner: {name} returned a {type(self._learner).__name__}, which has no {method}()"
                    )
            tensors = _as_arrays(self._learner.initial_weights())
            buffers = set(getattr(self._learner, "buffers", ()))
            if unknown := buffers - tensors.keys():
                raise UsageError(f"learner: its buffer '{min(unknown)}' is not among its initial weights")
            self.layout = Layout.of(tensors, buffers)
            # Only a role that starts a model asks for these, and a client should not hold a copy for nothing.
            self._initial: dict[str, Array] | None = tensors
        self.scoring: Literal["central", "nodes", "none"] = "central" if hasattr(self._learner, "evaluate") else "none"

    def describe(self) -> Mapping[str, str]:
        return {"learner": f"{self._name}, with {sum(part.size for part in self.layout.parts):,} weights"}

    def initial_weights(self) -> Weights:
        with blamed_on(f"learner: {self._name}"), seeded_globals(derive(self._seed, "initial weights")):
            tensors, self._initial = self._initial or _as_arrays(self._learner.initial_weights()), None
            return self.layout.pack(tensors)

    def examples(self, node: str) -> None:
        return None

    def workload(self, node: str) -> None:
        return None

    def train(self, jobs: Sequence[TrainJob]) -> list[Trained | Failure]:
        self._initial = None
        return [self._guarded(job.seed, self._fit, job) for job in jobs]

    def score(self, jobs: Sequence[ScoreJob]) -> list[Score | Failure | None]:
        if self.scoring == "none":
            return [None] * len(jobs)
        return [self._guarded(derive(self._seed, "score"), self._evaluate, job) for job in jobs]

    def export(self, weights: Weights, state: State) -> dict[str, Array]:
        return self.layout.unpack(weights)

    def close(self) -> None:
        pass

    def _guarded(self, seed: int, work: Callable[[Any], Any], job: object) -> Any:
        try:
            with seeded_globals(seed):
                return work(job)
        except LayoutError as error:
            return Failure(f"fit() returned the wrong weights: {error}")
        except (Exception, SystemExit) as error:
            return Failure(describe_error(error))

    def _fit(self, job: TrainJob) -> Trained:
        context = Context(job.round, job.node, job.seed % 2**32, deepcopy(dict(job.state)))
        fit = self._learner.fit(self._own_copy(job.weights), context)
        if not isinstance(fit, Fit):
            raise UsageError(f"fit() must return a fednode.Fit, not a {type(fit).__name__}")
        steps = None if fit.steps is None else _count("steps", fit.steps)
        weights = self.layout.pack(_as_arrays(fit.weights))
        return Trained(
            weights, _count("examples", fit.examples), _numbers(fit.metrics), steps, _storable(context.state)
        )

    def _evaluate(self, job: ScoreJob) -> Score | None:
        score = self._learner.evaluate(self._own_copy(job.weights))  # type: ignore[attr-defined]
        if not isinstance(score, Score | None):
            raise UsageError(f"evaluate() must return a fednode.Score or None, not a {type(score).__name__}")
        return score and Score(_count("examples", score.examples), _numbers(score.metrics))

    def _own_copy(self, weights: Weights) -> dict[str, Array]:
        return self.layout.unpack(
            tuple(part.astype(np.float32 if is_bfloat16(part.dtype) else part.dtype) for part in weights)
        )


def _as_arrays(tensors: Any) -> dict[str, Array]:
    if not isinstance(tensors, Mapping) or not tensors or not all(isinstance(name, str) for name in tensors):
        raise UsageError("a learner's weights must be a mapping from names to arrays, such as {'w': w, 'b': b}")
    return {name: as_array(tensor) for name, tensor in tensors.items()}


def _count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) <= 10**15:
        raise UsageError(f"{name} must be a whole number from 0 to 10^15, not {value!r:.40}")
    return int(value)


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    if len(metrics) > MAX_METRICS or not all(isinstance(name, str) and len(name) <= 64 for name in metrics):
        raise UsageError(f"give at most {MAX_METRICS} metrics, with names of at most 64 characters")
    return {name: float(as_array(value).item()) for name, value in metrics.items()}


def _storable(value: Any) -> Any:
    """The value as a checkpoint would give it back, so that a resumed run sees what an unbroken one does."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) and key != "$array" for key in value):
        return {key: _storable(item) for key, item in value.items()}
    if hasattr(value, "__array__") and ((array := as_array(value)).dtype.kind in "biufc" or is_bfloat16(array.dtype)):
        return array.copy()
    raise UsageError(
        f"context.state holds a {type(value).__name__}; keep to numbers, text, arrays, lists, and dicts with text keys"
    )
