"""Gathers a round's updates, and has the algorithm make the new model of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fednode.algorithms.base import Algorithm, NodeUpdate, Step, Vector
from fednode.algorithms.mean import WeightedMean
from fednode.algorithms.privacy import Mechanism
from fednode.algorithms.soundness import find_flaw
from fednode.algorithms.space import Space
from fednode.errors import RunError
from fednode.usercode import describe_error
from fednode.wire.layout import Weights


@dataclass(slots=True)
class Aggregate:
    weights: Weights
    state: Mapping[str, Any]
    extra: Vector | None


class Aggregation:
    def __init__(self, algorithm: Algorithm, space: Space, before: Aggregate, round_: int) -> None:
        self._algorithm, self._space, self._before, self._round = algorithm, space, before, round_
        self._mean = WeightedMean()
        self._updates: list[NodeUpdate] = []
        self._whole: list[Weights] = []

    def add(
        self,
        node: str,
        weights: Weights,
        weight: float,
        steps: int | None = None,
        extra: Vector | None = None,
        base: Weights | None = None,
        staleness: int = 0,
    ) -> None:
        self._mean.add(weights, weight)
        if self._algorithm.needs_updates:
            vector = self._space.vector
            self._updates.append(
                NodeUpdate(node, vector(weights), weight, steps, extra, vector(base) if base else None, staleness)
            )
        if self._algorithm.robust:
            self._whole.append(weights)

    def mean(self) -> Weights:
        mean = self._mean.finish()
        if not self._whole:
            return mean
        middle = (len(self._whole) - 1) // 2
        return tuple(
            values if part.trainable else np.sort([weights[index] for weights in self._whole], axis=0)[middle]
            for index, (part, values) in enumerate(zip(self._space.layout.parts, mean, strict=True))
        )

    def finish(self, population: int) -> Aggregate:
        before, space, mean = self._before, self._space, self.mean()
        if not self._algorithm.overrides("step"):
            return Aggregate(mean, before.state, before.extra)
        for update in self._updates:
            update.weight /= self._mean.total_weight
        model = space.vector(before.weights)
        step = Step(self._round, model, space.vector(mean), self._updates, population, dict(before.state), before.extra)
        try:
            with np.errstate(all="ignore"):
                vector = np.asarray(self._algorithm.step(step))
        except Exception as error:
            raise RunError(f"the algorithm's step raised {describe_error(error)}") from error
        if vector.shape != model.shape:
            raise RunError(f"the algorithm's step returned shape {vector.shape}, not the model's {model.shape}")
        weights = space.weights(vector, mean)
        if flaw := find_flaw(space.layout, weights, before.weights):
            raise RunError(f"the algorithm diverged in round {self._round}: {flaw}. Try a lower learning rate")
        return Aggregate(
            weights, step.state, None if step.extra is None else step.extra.astype(space.dtype, copy=False)
        )


class PrivateAggregation(Aggregation):
    """Whoever is missing counts as an update of zero, so the denominator says nothing about who took part."""

    def __init__(
        self, algorithm: Algorithm, space: Space, before: Aggregate, round_: int, mechanism: Mechanism
    ) -> None:
        super().__init__(algorithm, space, before, round_)
        self._mechanism, self._model = mechanism, space.vector(before.weights)
        self._total: Vector = np.zeros(len(self._model))

    def add(self, node: str, weights: Weights, *_details: Any, **_more: Any) -> None:
        update = self._space.vector(weights) - self._model
        self._total += update if self._mechanism.on_node else self._mechanism.clipped(update)

    def mean(self) -> Weights:
        mechanism = self._mechanism
        total = self._total if mechanism.on_node else mechanism.noised(self._total, self._round)
        return self._space.weights(self._model + total / mechanism.denominator, self._before.weights)
