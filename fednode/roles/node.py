"""What clients and peers share: one round of local training, with the faults that are planned for it."""

from fednode.jobs import Engine, Failure, State, Trained, TrainJob
from fednode.roles.faults import FaultPlan
from fednode.roles.role import Role
from fednode.schemas.config import Config
from fednode.seeds import derive
from fednode.wire.layout import Weights


class Node(Role):
    config: Config
    engine: Engine
    faults: FaultPlan

    def enter(self, round_: int) -> None:
        """Moves to a round, and into any network partition that starts there."""
        last, self.round = self.round, round_
        if not self.faults.quiet and (seconds := self.faults.partition(self.node, last, round_)):
            self.post.cut(seconds)

    async def train(self, weights: Weights, state: State, attempt: int) -> Trained | Failure | None:
        """None for an injected dropout, which also cuts the connection."""
        node, round_, faults = self.node, self.round, self.faults
        if faults.drops(node, round_, attempt):
            self.post.cut(faults.of(node).downtime or 0)
            return None
        began = self.host.now()
        job = TrainJob(node, round_, derive(self.config.seed, "train", node, round_, attempt), weights, state)
        result = await self.host.train(self.engine, job)
        if delay := faults.straggling(node, round_, attempt, self.host.now() - began):
            await self.sleep(delay)
        return result
