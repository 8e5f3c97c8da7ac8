"""The fault plan: what goes wrong for which node, and when. Both drivers follow it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from fednode.schemas.conditions import NodeFaults, Selection
from fednode.schemas.config import Config
from fednode.seeds import generator, uniform
from fednode.wire.shaping import Shape


class Groups:
    """Which of some selections a node is in. Shares are cut from one seeded order, so they do not overlap."""

    def __init__(self, config: Config, purpose: str, selections: Sequence[Selection]) -> None:
        self._seed, self._purpose = config.seed, purpose
        roster = config.node_ids
        order = generator(config.seed, purpose).permutation(len(roster) if selections else 0)
        self._members: list[frozenset[str] | tuple[float, float] | None] = []
        taken = 0.0
        for selection in selections:
            if selection.share is None:
                self._members.append(None if selection.nodes is None else frozenset(selection.nodes))
                continue
            start, taken = taken, taken + selection.share
            chosen = order[round(start * len(roster)) : round(taken * len(roster))]
            self._members.append(frozenset(roster[index] for index in chosen) if roster else (start, taken))

    def of(self, node: str) -> tuple[int, ...]:
        return tuple(index for index, members in enumerate(self._members) if self._holds(members, node))

    def _holds(self, members: frozenset[str] | tuple[float, float] | None, node: str) -> bool:
        if isinstance(members, tuple):  # An open roster has no order to cut.
            return members[0] <= uniform(self._seed, self._purpose, node) < members[1]
        return members is None or node in members


class FaultPlan:
    def __init__(self, config: Config) -> None:
        self._faults, self._seed = config.faults, config.seed
        self._groups = Groups(config, "fault groups", config.faults.groups)
        self._merged: dict[tuple[int, ...], NodeFaults] = {}
        self._scheduled = [(frozenset(entry.node), frozenset(entry.rounds)) for entry in config.faults.schedule]
        self.quiet = config.faults == type(config.faults)()

    def of(self, node: str) -> NodeFaults:
        """The faults for all nodes, overridden by each of the node's groups in turn."""
        groups = self._groups.of(node)
        if groups not in self._merged:
            values: dict[str, Any] = {}
            for layer in (self._faults, *(self._faults.groups[index] for index in groups)):
                values |= {key: value for key in NodeFaults.model_fields if (value := getattr(layer, key)) is not None}
            self._merged[groups] = NodeFaults(**values)
        return self._merged[groups]

    def drops(self, node: str, round_: int, attempt: int) -> bool:
        """A scheduled dropout hits the round's first attempt only, or a retry could never succeed."""
        if self.quiet:
            return False
        if attempt == 0 and any(node in nodes and round_ in rounds for nodes, rounds in self._scheduled):
            return True
        chance = self.of(node).dropout
        return chance is not None and uniform(self._seed, "dropout", node, round_, attempt) < chance

    def straggling(self, node: str, round_: int, attempt: int, training_seconds: float) -> float:
        """Seconds to add to a job."""
        slow = self.of(node).stragglers
        if slow is None or uniform(self._seed, "straggler", node, round_, attempt) >= slow.chance:
            return 0
        return training_seconds * (slow.slowdown - 1) + slow.delay

    def update_factor(self, node: str) -> float | None:
        """What an attacking node multiplies its update by."""
        attack = self.of(node).attack
        if attack is None or attack.kind == "label-flip":
            return None
        return -(attack.factor or 1) if attack.kind == "sign-flip" else attack.factor or 10

    def partition(self, node: str, last_round: int, round_: int) -> float:
        """Seconds for which the node loses the broker on going from one round to a later one."""
        cuts = (
            cut.seconds for cut in self._faults.partitions if last_round < cut.round <= round_ and node in cut.nodes
        )
        return max(cuts, default=0)

    def shape(self, node: str) -> Shape:
        faults = self.of(node)
        return Shape(
            up=faults.bandwidth,
            down=faults.bandwidth,
            latency=faults.latency or 0,
            jitter=faults.jitter or 0,
            loss=faults.loss or 0,
            duplicate=faults.duplicate or 0,
            reorder=faults.reorder or 0,
            churn=faults.churn,
        )


@lru_cache(maxsize=2)
def fault_plan(config: Config) -> FaultPlan:
    """One plan serves all the nodes of a process."""
    return FaultPlan(config)
