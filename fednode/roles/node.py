"""What clients and peers share: one round of local training, under the algorithm and the planned faults."""

from dataclasses import dataclass

import numpy as np

from fednode.algorithms.base import Local, Vector
from fednode.jobs import Correction, Failure, State, Trained, TrainJob
from fednode.roles.faults import FaultPlan
from fednode.roles.recipe import Recipe
from fednode.roles.role import Role
from fednode.seeds import derive
from fednode.usercode import describe_error
from fednode.wire.layout import Weights

ENGINE, ALGORITHM, RESIDUAL = "engine", "algorithm", "residual"
"""The keys of a node's state. One is left out while it has nothing to hold."""


@dataclass(slots=True)
class Work:
    trained: Trained
    sent: Weights
    """The trained weights, unless the node attacks."""
    extra: Vector | None
    state: State
    seed: int


def with_part(state: State, key: str, part: object) -> State:
    return {**state, key: part} if part or key in state else state


class Node(Role):
    recipe: Recipe
    faults: FaultPlan

    def enter(self, round_: int) -> None:
        """Moves to a round, and into any network partition that starts there."""
        last, self.round = self.round, round_
        if not self.faults.quiet and (seconds := self.faults.partition(self.node, last, round_)):
            self.post.cut(seconds)

    async def train(self, weights: Weights, extra: Vector | None, state: State, attempt: int) -> Work | Failure | None:
        """None for an injected dropout, which also cuts the connection."""
        node, round_, faults, recipe = self.node, self.round, self.faults, self.recipe
        if faults.drops(node, round_, attempt):
            self.post.cut(faults.of(node).downtime or 0)
            return None
        began, config, local = self.host.now(), recipe.config, None
        job = TrainJob(
            node, round_, derive(config.seed, "train", node, round_, attempt), weights, state.get(ENGINE, {})
        )
        if recipe.works_locally:
            lr = config.train.lr_in(round_, config.rounds)
            local = Local(recipe.space.vector(weights), extra, dict(state.get(ALGORITHM, ())), lr)
            if failure := await self.host.compute(lambda: self._adjust(job, local)):
                return failure
        result = await self.host.train(recipe.engine, job)
        if isinstance(result, Failure):
            return result
        if recipe.algorithm.needs_steps and result.examples and not result.steps:
            return Failure(f"algorithm '{config.algorithm.kind}' needs to know the steps taken: give Fit(..., steps=N)")
        work = Work(result, result.weights, None, with_part(state, ENGINE, result.state), job.seed)
        if local and (failure := await self.host.compute(lambda: self._after_training(work, local))):
            return failure
        if not faults.quiet:
            if factor := faults.update_factor(node):
                start, end = recipe.space.vector(weights), recipe.space.vector(result.weights)
                work.sent = recipe.space.weights(start + factor * (end - start), result.weights)
            if delay := faults.straggling(node, round_, attempt, self.host.now() - began):
                await self.sleep(delay)
        return work

    def _adjust(self, job: TrainJob, local: Local) -> Failure | None:
        try:
            if adjustment := self.recipe.algorithm.adjust(local):
                drift = None if adjustment.drift is None else self.recipe.space.weights(adjustment.drift, job.weights)
                job.correction = Correction(adjustment.proximal, drift)
        except Exception as error:
            return Failure(describe_error(error))
        return None

    def _after_training(self, work: Work, local: Local) -> Failure | None:
        algorithm, space, trained = self.recipe.algorithm, self.recipe.space, work.trained
        try:
            extra = (
                algorithm.after_training(local, space.vector(trained.weights), trained.steps)
                if trained.examples
                else local.extra
            )
            work.extra = (
                np.ascontiguousarray(extra, space.dtype).reshape(space.part.size) if algorithm.has_extra else None
            )
        except Exception as error:
            return Failure(describe_error(error))
        work.state = with_part(work.state, ALGORITHM, local.state)
        return None
