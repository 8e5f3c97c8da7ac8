"""Makes a simulation repeat who took part in a recorded run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from fednode.errors import UsageError
from fednode.roles.averaging import AveragingPeer
from fednode.roles.canvass import Question
from fednode.roles.cast import Cast
from fednode.roles.coordinator import Coordinator
from fednode.roles.faults import FaultPlan
from fednode.roles.host import Checkpoint
from fednode.roles.neighbours import Absence, Contribution
from fednode.roles.ring import RingPeer
from fednode.roles.synchronous import SynchronousCoordinator
from fednode.schemas.base import COORDINATOR
from fednode.schemas.conditions import Faults
from fednode.schemas.config import Config
from fednode.schemas.messages import Update
from fednode.schemas.records import CaughtUp, Chosen, NodeTrained, Record, RoundEnded


class Script(FaultPlan):
    """A fault plan in which whoever did not count in the recorded run drops out."""

    def __init__(self, config: Config, records: Iterable[Record]) -> None:
        if config.algorithm.kind == "async-gossip" or (config.privacy and not config.privacy.repeatable):
            raise UsageError("--replay: private noise and asynchronous gossip leave no record that could repeat them")
        if config.mode == "vertical":
            raise UsageError("--replay: a vertical run does not record in which step a node was lost")
        super().__init__(config)
        self.quiet = False
        self.cohorts: dict[tuple[int, int], list[str]] = {}
        self.aggregated: dict[tuple[str, int], list[str]] = {}
        self.sources: dict[tuple[str, int], str] = {}
        self.arrivals: defaultdict[int, list[tuple[str, int, int]]] = defaultdict(list)
        self.last_round: dict[str, int] = {}
        self._counted: set[tuple[str, int, int]] = set()
        attempts: dict[int, int] = {}
        for record in records:
            if isinstance(record, Chosen):
                self.cohorts[record.round, record.attempt], attempts[record.round] = record.nodes, record.attempt
            elif isinstance(record, NodeTrained) and record.task:
                self.arrivals[record.round].append((record.node, *record.task))
                self._counted.add((record.node, *record.task))
            elif isinstance(record, CaughtUp):
                self.sources[record.by, record.round + 1] = record.source
                self._counted.add((record.source, record.round + 1, 0))
            elif isinstance(record, RoundEnded):
                self.aggregated[record.by, record.round], self.last_round[record.by] = record.aggregated, record.round
                self._counted.update((node, record.round, attempts.get(record.round, 0)) for node in record.aggregated)
        recorders = config.node_ids if config.mode == "decentralized" else (COORDINATOR,)
        self.rounds = max((self.last_round.get(node, 0) for node in recorders), default=0)
        if not self.rounds:
            raise UsageError(
                "--replay: that folder has no finished round. Give the coordinator's folder, or every peer's"
            )

    @staticmethod
    def attacks_only(faults: Faults) -> dict[str, Any]:
        """The faults that still apply: the record stands in for all that made nodes miss a round."""
        keys = {"attack": True, "groups": {"__all__": {"nodes", "share", "attack"}}}
        return faults.model_dump(mode="json", include=keys)  # type: ignore[arg-type]

    def shortened(self, config: Config) -> Config:
        """For a run that ended early. Its learning rate keeps to the schedule that it had."""
        schedule = config.train.schedule
        train = config.train.model_copy(
            update={"schedule": schedule.model_copy(update={"rounds": schedule.rounds or config.rounds})}
        )
        return config.model_copy(
            update={"rounds": self.rounds, "train": train if schedule.kind == "cosine" else config.train}
        )

    def drops(self, node: str, round_: int, attempt: int) -> bool:
        return (node, round_, attempt) not in self._counted


class ReplayedCoordinator(SynchronousCoordinator):
    faults: Script

    def draw(self, attempt: int) -> tuple[list[str], int]:
        cohort = self.faults.cohorts.get((self.round, attempt))
        if cohort is None:
            raise UsageError(f"--replay: the recorded run has no attempt {attempt + 1} at round {self.round}")
        return cohort, len(cohort)


class ReplayedBuffer(Coordinator):
    """Has each recorded update made when it is needed, from the model that it started from."""

    faults: Script

    async def run(self) -> None:
        self._questions: dict[int, Question] = {}
        await super().run()

    async def play(self) -> None:
        self._questions[self.round] = self.question("train")
        self._questions.pop(self.round - self.config.algorithm.max_staleness - 1, None)
        aggregation = self.aggregation()
        updates: dict[str, Update] = {}
        for node, round_, attempt in self.faults.arrivals[self.round]:
            canvass = await self.ask(replace(self._questions[round_], attempt=attempt), [node], 1)
            updates |= await self.take(canvass, await canvass.next_answers(), aggregation, timed=True)
        await self.conclude(aggregation, updates, len(updates))


class ReplayedPeer(AveragingPeer):
    """Goes through every round in step, and sits out those that it missed."""

    faults: Script

    async def run(self) -> None:
        await super().run()
        if self.faults.last_round.get(self.node) != self.faults.rounds:
            self.outcome.model = None  # It never finished, so the recorded mean is without it.

    def leader(self) -> None:
        return None

    async def catch_up(self) -> None:
        if source := self.faults.sources.get((self.node, self.round)):
            await self.until(lambda: self.neighbours.outcome(source, self.round))
            share = self.neighbours.outcome(source, self.round)
            assert isinstance(share, Contribution)
            await self.jump(self.round, source, share.weights)

    def heard(self, node: str) -> Contribution | Absence | None:
        outcome = super().heard(node)
        counted = node in self.faults.aggregated.get((self.node, self.round), ())
        return ("offline", "") if isinstance(outcome, Contribution) and not counted else outcome

    async def enough(self, shares: dict[str, Contribution]) -> dict[str, Contribution] | None:
        return shares if self.faults.aggregated.get((self.node, self.round)) else None


class ReplayCast(Cast):
    coordinators: ClassVar = {"rounds": ReplayedCoordinator, "buffered": ReplayedBuffer}
    peers: ClassVar = {"rounds": ReplayedPeer, "pairs": ReplayedPeer, "allreduce": RingPeer}

    def __init__(self, config: Config, checkpoints: Mapping[str, Checkpoint], instance: str, script: Script) -> None:
        super().__init__(config, checkpoints, instance)
        self._script = script

    @cached_property
    def faults(self) -> Script:
        return self._script
