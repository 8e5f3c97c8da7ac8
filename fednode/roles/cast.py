"""Makes the roles of one process."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

from fednode.algorithms.topology import Graph, graph_of
from fednode.roles.averaging import AveragingPeer
from fednode.roles.buffered import BufferedCoordinator
from fednode.roles.coordinator import Coordinator
from fednode.roles.device import Device, trade_of
from fednode.roles.faults import FaultPlan, fault_plan
from fednode.roles.host import Checkpoint, Host
from fednode.roles.label_holder import LabelHolder
from fednode.roles.peer import Peer
from fednode.roles.pushing import PushingPeer
from fednode.roles.ring import RingPeer
from fednode.roles.role import Role
from fednode.roles.synchronous import SynchronousCoordinator
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.messages import Status
from fednode.schemas.sharing import fingerprints
from fednode.wire.letters import Post


class Cast:
    coordinators: ClassVar[Mapping[str, type[Coordinator]]] = {
        "rounds": SynchronousCoordinator,
        "buffered": BufferedCoordinator,
    }
    peers: ClassVar[Mapping[str, type[Peer]]] = {
        "rounds": AveragingPeer,
        "pairs": AveragingPeer,
        "pushes": PushingPeer,
        "allreduce": RingPeer,
    }
    """The role for each pattern of exchange."""

    def __init__(
        self, config: Config, checkpoints: Mapping[str, Checkpoint], instance: str, *, joined: bool = False
    ) -> None:
        """`joined` clients have a folder of their own, apart from the coordinator's."""
        self.config, self.instance, self._joined = config, instance, joined
        self._checkpoints = dict(checkpoints)

    @cached_property
    def faults(self) -> FaultPlan:
        return fault_plan(self.config)

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self.config)

    @cached_property
    def status(self) -> Status:
        """What each node first announces."""
        config = self.config
        if config.coordinated:
            wants_model = self._joined or config.mode == "vertical" or bool(config.model.local)
            return Status(v=1, role="client", state="online", instance=self.instance, wants_model=wants_model)
        settings = fingerprints(config)
        return Status(v=1, role="peer", state="online", instance=self.instance, settings=settings, rounds=config.rounds)

    def role(self, node: str, host: Host, post: Post) -> Role:
        config, restored = self.config, self._checkpoints.pop(node, None)
        if node == COORDINATOR and config.mode == "vertical":
            return LabelHolder(host, post, self.instance, config, self.faults, restored)
        if node == COORDINATOR:
            return self.coordinators[host.workshop.algorithm(config).exchange](
                host, post, self.instance, config, self.faults, restored
            )
        if config.coordinated:
            return (Device if self._joined else trade_of(config))(
                node, host, post, self.status, config.round, restored, own_folder=self._joined
            )
        return self.peers[host.workshop.algorithm(config).exchange](
            node, host, post, self.status, config, self.graph, self.faults, restored
        )
