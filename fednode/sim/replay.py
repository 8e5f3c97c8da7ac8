"""Makes a simulation repeat who took part in a recorded run."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from fednode.errors import UsageError
from fednode.roles.cast import Cast
from fednode.roles.coordinator import Coordinator
from fednode.roles.faults import FaultPlan
from fednode.roles.host import Checkpoint
from fednode.roles.neighbours import Absence, Contribution
from fednode.roles.peer import Peer
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.records import CaughtUp, Chosen, Record, RoundEnded


class Script(FaultPlan):
    """A fault plan in which whoever did not count in the recorded run drops out."""

    def __init__(self, config: Config, records: Iterable[Record]) -> None:
        super().__init__(config)
        self.quiet = False
        self.cohorts: dict[tuple[int, int], list[str]] = {}
        self.aggregated: dict[tuple[str, int], list[str]] = {}
        self.sources: dict[tuple[str, int], str] = {}
        self.last_round: dict[str, int] = {}
        self._counted: set[tuple[str, int, int]] = set()
        attempt = 0
        for record in records:
            if isinstance(record, Chosen):
                self.cohorts[record.round, record.attempt], attempt = record.nodes, record.attempt
            elif isinstance(record, CaughtUp):
                self.sources[record.by, record.round + 1] = record.source
                self._counted.add((record.source, record.round + 1, 0))
            elif isinstance(record, RoundEnded):
                self.aggregated[record.by, record.round], self.last_round[record.by] = record.aggregated, record.round
                self._counted.update((node, record.round, attempt) for node in record.aggregated)
        recorders = config.node_ids if config.mode == "decentralized" else (COORDINATOR,)
        self.rounds = max((self.last_round.get(node, 0) for node in recorders), default=0)
        if not self.rounds:
            raise UsageError(
                "--replay: that folder has no finished round. Give the coordinator's folder, or every peer's"
            )

    def drops(self, node: str, round_: int, attempt: int) -> bool:
        return (node, round_, attempt) not in self._counted


class ReplayedCoordinator(Coordinator):
    faults: Script

    def draw(self, attempt: int) -> tuple[list[str], int]:
        cohort = self.faults.cohorts.get((self.round, attempt))
        if cohort is None:
            raise UsageError(f"--replay: the recorded run has no attempt {attempt + 1} at round {self.round}")
        return cohort, len(cohort)


class ReplayedPeer(Peer):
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
            await self.jump(self.round, source, share)

    def heard(self, node: str) -> Contribution | Absence | None:
        outcome = super().heard(node)
        counted = node in self.faults.aggregated.get((self.node, self.round), ())
        return ("offline", "") if isinstance(outcome, Contribution) and not counted else outcome

    async def enough(self, shares: dict[str, Contribution]) -> dict[str, Contribution] | None:
        return shares if self.faults.aggregated.get((self.node, self.round)) else None


class ReplayCast(Cast):
    coordinator_type = ReplayedCoordinator
    peer_type = ReplayedPeer

    def __init__(self, config: Config, checkpoints: Mapping[str, Checkpoint], instance: str, script: Script) -> None:
        super().__init__(config, checkpoints, instance)
        self._script = script

    @cached_property
    def faults(self) -> Script:
        return self._script
