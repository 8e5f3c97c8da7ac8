"""The hardware that a simulation assumes for each node."""

from dataclasses import replace

from fednode.jobs import Engine
from fednode.roles.faults import FaultPlan, Groups
from fednode.schemas.conditions import DEVICES, FleetGroup
from fednode.schemas.config import Config
from fednode.wire.shaping import Shape

DEFAULT_SPEED = DEVICES["laptop"]["speed"]
DEFAULT_WORKLOAD = 1000
_SAMPLED_NODES = 1000


class Fleet:
    def __init__(self, config: Config, faults: FaultPlan) -> None:
        self._config, self._faults = config, faults
        self._groups = Groups(config, "fleet", config.fleet)
        self._default_seconds: float | None = None
        self.has_devices = any(group.device for group in config.fleet)
        link_keys = ("downtime", "churn", "latency", "jitter", "bandwidth", "loss", "duplicate", "reorder")
        self.has_links = (
            config.mode == "vertical"
            or any(group.link for group in config.fleet)
            or bool(config.faults.partitions)
            or any(getattr(layer, key) for layer in config.faults.layers for key in link_keys)
        )

    def _groups_of(self, node: str) -> list[FleetGroup]:
        """The last group to name a device or a link decides it."""
        return [self._config.fleet[index] for index in reversed(self._groups.of(node))]

    def speed(self, node: str) -> float | None:
        return next((group.device.speed for group in self._groups_of(node) if group.device), None)

    def training_seconds(self, engine: Engine, node: str, workload: int | None) -> float:
        """Nodes with no device all take a laptop's time for the mean job, which keeps them in step for batching."""
        if self.has_devices and workload is not None and (speed := self.speed(node)):
            return workload / speed
        if self._default_seconds is None:
            workloads = [engine.workload(other) or DEFAULT_WORKLOAD for other in self._config.node_ids[:_SAMPLED_NODES]]
            self._default_seconds = sum(workloads) / len(workloads) / DEFAULT_SPEED
        return self._default_seconds

    def shape(self, node: str) -> Shape:
        """The node's link, with the injected faults on top."""
        shape = self._faults.shape(node)
        link = next((group.link for group in self._groups_of(node) if group.link), None)
        if link is None:
            return shape
        return replace(
            shape,
            up=min(filter(None, (shape.up, link.up)), default=None),
            down=min(filter(None, (shape.down, link.down)), default=None),
            latency=shape.latency + link.latency,
            loss=1 - (1 - shape.loss) * (1 - link.loss),
        )
