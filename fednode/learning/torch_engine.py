"""The engine that trains a torch module."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from fednode.data.examples import FederatedData
from fednode.jobs import Engine, Failure, Score, ScoreJob, State, Trained, TrainJob
from fednode.learning.models import build_module
from fednode.learning.sequential import Sequential
from fednode.learning.setup import Portion, Setup
from fednode.schemas.base import OWN
from fednode.schemas.config import Config
from fednode.supplied import Supplied
from fednode.wire.layout import Array, Weights

__all__ = ["build_engine", "build_module"]


def build_engine(config: Config, supplied: Supplied, data: FederatedData, simulated: bool) -> Engine:
    """Starts no worker: a simulation's workers start with the first call that is worth sharing out."""
    return TorchEngine(Setup(config, supplied, data), simulated)


class TorchEngine:
    def __init__(self, setup: Setup, simulated: bool) -> None:
        self._setup = setup
        self.layout = setup.sharing.layout
        self.scoring: Literal["central", "nodes", "none"] = "central" if setup.data.test is not None else "nodes"
        self._runner = Sequential(setup)

    def describe(self) -> Mapping[str, str]:
        setup = self._setup
        kind = setup.config.model.kind
        model = type(setup.module).__name__ if kind == OWN else Path(kind).name
        return {"data": setup.data.summary, "model": f"{model}, {setup.sharing.describe()}", "train": "", "engine": ""}

    def initial_weights(self) -> Weights:
        return self._setup.sharing.initial_weights

    def examples(self, node: str) -> int | None:
        rows = self._setup.data.rows.get(node)
        return None if rows is None else len(rows)

    def workload(self, node: str) -> int | None:
        size = self.examples(node)
        return None if size is None else self._setup.batcher.workload(size)

    def train(self, jobs: Sequence[TrainJob]) -> list[Trained | Failure]:
        return [
            self._runner.train([j])[0] if self.examples(j.node) else Trained(j.weights, 0, {}, 0, j.state) for j in jobs
        ]

    def score(self, jobs: Sequence[ScoreJob]) -> list[Score | Failure | None]:
        setup, results = self._setup, []
        for job in jobs:
            chunks = math.ceil(len(setup.test_rows(job)[1]) / setup.chunk)
            found = self._runner.score([Portion(job, range(chunks))])[0] if chunks else None
            results.append(setup.scorer.score(found, setup.scores_on_node(job)) if isinstance(found, list) else found)
        return results

    def export(self, weights: Weights, state: State) -> dict[str, Array]:
        return self._setup.sharing.export(weights, state)

    def close(self) -> None:
        pass
