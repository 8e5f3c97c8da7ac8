"""The engine that trains a torch module."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from fednode.data.examples import FederatedData
from fednode.jobs import Failure, Score, ScoreJob, State, Trained, TrainJob
from fednode.learning.batched.runner import Batched
from fednode.learning.batched.vocabulary import Unbatchable
from fednode.learning.isolation import isolated, seed_generators
from fednode.learning.scoring import Tally
from fednode.learning.sequential import Sequential
from fednode.learning.setup import Setup
from fednode.learning.spread import Runner, Spread
from fednode.processes import can_fork, core_count
from fednode.schemas.base import OWN
from fednode.schemas.config import Config
from fednode.supplied import Supplied
from fednode.usercode import describe_error
from fednode.wire.layout import Array, Weights
from fednode.wording import counted


def _choose_runner(setup: Setup, simulated: bool) -> tuple[Runner, str]:
    if not simulated:
        return Sequential(setup), "node by node"
    if setup.config.engine == "sequential":
        return Sequential(setup), "node by node (engine: sequential)"
    try:
        return Batched(setup), "batched (the model is a chain of supported layers)"
    except Unbatchable as reason:
        return Sequential(setup), f"node by node (the model is not batched because {reason})"


def _who_scores(setup: Setup) -> Literal["central", "nodes", "none"]:
    config, data = setup.config.data, setup.data
    if not setup.sharing.local and (config.test is not None or data.test is not None):
        return "central"
    elsewhere = not data.rows and config.holdout.fraction > 0  # A coordinator under `source: nodes` has no data.
    return "nodes" if data.held_out or elsewhere else "none"


class TorchEngine:
    """A simulation's workers start with the first call that is worth sharing out."""

    def __init__(
        self, config: Config, supplied: Supplied, data: FederatedData, simulated: bool, *, one_core: bool = False
    ) -> None:
        self._setup = setup = Setup(config, supplied, data)
        self.layout = setup.sharing.layout
        self.scoring = _who_scores(setup)
        runner, self._choice = _choose_runner(setup, simulated)
        spreads = simulated and setup.device.type == "cpu" and not one_core and can_fork()
        cores = core_count() // setup.config.train.threads if spreads else 1
        self._spread = Spread(setup, runner, max(1, cores))
        self._workloads: dict[int, int] = {}

    def describe(self) -> Mapping[str, str]:
        setup, kind, cores = self._setup, self._setup.config.model.kind, self._spread.cores
        model = type(setup.module).__name__ if kind == OWN else Path(kind).name
        place = f"in up to {cores} processes" if cores > 1 else f"on {setup.device}"
        return {
            "data": setup.data.summary,
            "model": f"{model}, {setup.sharing.describe()}",
            "train": self._describe_training(),
            "engine": f"{self._choice}, {place}",
        }

    def initial_weights(self) -> Weights:
        return self._setup.sharing.initial_weights

    def examples(self, node: str) -> int | None:
        rows = self._setup.data.rows.get(node)
        return None if rows is None else len(rows)

    def workload(self, node: str) -> int | None:
        size = self.examples(node)
        if size is None:
            return None
        if size not in self._workloads:
            self._workloads[size] = int(self._setup.batch_order.workloads(np.array(size)))
        return self._workloads[size]

    def train(self, jobs: Sequence[TrainJob]) -> list[Trained | Failure]:
        sizes = [len(self._setup.data.rows[job.node]) for job in jobs]
        trained = iter(self._spread.train([job for job, size in zip(jobs, sizes, strict=True) if size]))
        return [
            next(trained) if size else Trained(job.weights, 0, {}, 0, job.state)
            for job, size in zip(jobs, sizes, strict=True)
        ]

    def score(self, jobs: Sequence[ScoreJob]) -> list[Score | Failure | None]:
        sizes = [len(self._setup.test_rows(job)[1]) for job in jobs]
        scored = [job for job, size in zip(jobs, sizes, strict=True) if size]
        scores = map(self._finish, scored, self._spread.score(scored, [size for size in sizes if size]))
        return [next(scores) if size else None for size in sizes]

    def export(self, weights: Weights, state: State) -> dict[str, Array]:
        return self._setup.sharing.export(weights, state)

    def close(self) -> None:
        self._spread.close()

    def _finish(self, job: ScoreJob, tallies: list[Tally] | Failure) -> Score | Failure:
        setup = self._setup
        if isinstance(tallies, Failure):
            return tallies
        if not setup.scorer.own:
            return setup.scorer.score(tallies, setup.scores_on_node(job))
        try:
            with isolated(setup.config.train.threads):
                seed_generators(setup.config.seed)
                return setup.scorer.score(tallies, setup.scores_on_node(job))
        except (Exception, SystemExit) as error:
            return Failure(describe_error(error))

    def _describe_training(self) -> str:
        train, loss = self._setup.config.train, self._setup.objective.name
        count, unit = (train.steps, "step") if train.steps else (train.epochs or 1, "epoch")
        parts = [counted(count, unit), f"batch {train.batch_size}", train.optimizer, f"lr {train.lr:g}"]
        extras = {
            f"{train.schedule.kind} schedule": train.schedule.kind != "constant",
            f"warm-up {train.schedule.warmup}": train.schedule.warmup,
            f"momentum {train.momentum:g}": train.momentum,
            f"weight decay {train.weight_decay:g}": train.weight_decay,
            "your own loss" if loss == OWN else f"loss {Path(loss).name}": train.loss != "auto",
        }
        return ", ".join(parts + [text for text, shown in extras.items() if shown])
