"""Pools nodes' scores, and keeps the best model."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from fednode.errors import UsageError
from fednode.jobs import State
from fednode.schemas.base import suggestion
from fednode.schemas.config import Config
from fednode.wire.layout import Weights

Weighted = tuple[float, Mapping[str, float]]


def pool(scores: Iterable[Weighted]) -> dict[str, float]:
    """Each metric's weighted mean, over those that report it."""
    sums: defaultdict[str, float] = defaultdict(float)
    totals: defaultdict[str, float] = defaultdict(float)
    for weight, metrics in scores:
        if weight:
            for name, value in metrics.items():
                sums[name] += weight * value
                totals[name] += weight
    return {name: mean for name in sums if math.isfinite(mean := sums[name] / totals[name])}


def accuracy_spread(scores: Iterable[Weighted]) -> float | None:
    """The standard deviation over nodes."""
    values = [metrics["accuracy"] for weight, metrics in scores if weight and "accuracy" in metrics]
    if not values:
        return None
    mean = sum(values) / len(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values))


def is_scored(config: Config, round_: int) -> bool:
    every = config.evaluate.every
    return every > 0 and (round_ % every == 0 or round_ == config.rounds)


class Best:
    """The best-scoring model so far, and whether the run should end early."""

    def __init__(self, config: Config, tree: dict[str, Any] | None) -> None:
        self._stop = config.stop
        self.tree: dict[str, Any] = tree or {}
        """Replaced, never changed, so that a checkpoint can hold it."""

    def consider(self, round_: int, metrics: Mapping[str, float], weights: Weights, state: State) -> None:
        stop = self._stop
        name = stop.metric or ("accuracy" if "accuracy" in metrics else "loss")
        if name not in metrics:
            if not self.tree and stop != type(stop)():
                known = suggestion(name, metrics) if metrics else "nothing scores the model"
                raise UsageError(f"stop.metric: there is no score '{name}'; {known}")
            return
        if self.tree.get("metric") != name or self._sign(name) * (metrics[name] - self.tree["value"]) > 0:
            self.tree = {
                "metric": name,
                "value": metrics[name],
                "round": round_,
                "weights": weights,
                "state": state,
                "idle": 0,
            }
        else:
            self.tree = {**self.tree, "idle": self.tree["idle"] + 1}

    def reason_to_stop(self) -> str | None:
        if self.tree:
            stop, name, value = self._stop, self.tree["metric"], self.tree["value"]
            if stop.target is not None and self._sign(name) * (value - stop.target) >= 0:
                return f"{name} has reached its target of {stop.target:g}"
            if stop.patience is not None and self.tree["idle"] >= stop.patience:
                return f"{name} has not improved since round {self.tree['round']}"
        return None

    def _sign(self, name: str) -> int:
        smaller_is_better = re.search(r"loss|err|mae|mse|mape|perplexity", name.lower())
        return -1 if (self._stop.goal or ("min" if smaller_is_better else "max")) == "min" else 1
