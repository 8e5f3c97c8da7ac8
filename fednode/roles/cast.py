"""Makes the roles of one process."""

from collections.abc import Mapping
from functools import cached_property

from fednode.algorithms.topology import Graph, build_graph
from fednode.roles.client import Client
from fednode.roles.coordinator import Coordinator
from fednode.roles.faults import FaultPlan, fault_plan
from fednode.roles.host import Checkpoint, Host
from fednode.roles.peer import Peer
from fednode.roles.role import Role
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.messages import Status
from fednode.schemas.sharing import fingerprints
from fednode.wire.letters import Post


class Cast:
    coordinator_type = Coordinator
    peer_type = Peer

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
        return build_graph(self.config.topology, self.config.node_ids, self.config.seed)

    @cached_property
    def status(self) -> Status:
        """What each node first announces."""
        config = self.config
        if config.mode == "horizontal":
            wants_model = self._joined or bool(config.model.local)
            return Status(v=1, role="client", state="online", instance=self.instance, wants_model=wants_model)
        settings = fingerprints(config)
        return Status(v=1, role="peer", state="online", instance=self.instance, settings=settings, rounds=config.rounds)

    def role(self, node: str, host: Host, post: Post) -> Role:
        config, restored = self.config, self._checkpoints.pop(node, None)
        if node == COORDINATOR:
            return self.coordinator_type(host, post, self.instance, config, self.faults, restored)
        if config.mode == "horizontal":
            return Client(node, host, post, self.status, config.round, restored, own_folder=self._joined)
        return self.peer_type(node, host, post, self.status, config, self.graph, self.faults, restored)
