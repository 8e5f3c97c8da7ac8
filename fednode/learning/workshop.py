"""Loads a process's data and code once, and builds the engines of the nodes that it hosts."""

import os
import secrets
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fednode.algorithms.base import Algorithm
from fednode.algorithms.catalog import build_algorithm
from fednode.data.examples import FederatedData
from fednode.errors import UsageError
from fednode.jobs import Bottom, Engine, Top
from fednode.learning.learner import LearnerEngine
from fednode.learning.relabel import label_counts, pooled, with_flipped_labels
from fednode.roles.faults import fault_plan
from fednode.schemas.combinations import check_combination
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.dataset import DataDescription, DataSummary
from fednode.schemas.sharing import adopt_plan
from fednode.supplied import Supplied
from fednode.usercode import load_function

if TYPE_CHECKING:
    from fednode.learning.split import Parties

ID_KEY_VARIABLE = "FEDNODE_ID_KEY"
RECENT_DATA_SETS = 3
_recent_data: dict[str, FederatedData] = {}
"""What a process that runs one simulation after another has loaded."""


def check_device_data(config: Config, supplied: Supplied) -> None:
    """A device must never train on other data than its owner meant."""
    if config.data.source == ON_NODES and supplied.device_data is None:
        raise UsageError("in this federation each device brings its own data (data.source: nodes); add --data PATH")
    if config.data.source != ON_NODES and supplied.device_data is not None:
        source = "its learner's data" if config.learner else f"data.source: {config.data.source}"
        raise UsageError(
            f"--data would be ignored, as this federation trains on {source}. Remove it, or use data.source: nodes"
        )


def id_key_from_environment() -> bytes:
    if len(key := os.environ.get(ID_KEY_VARIABLE, "")) < 16:
        raise UsageError(
            "vertical mode hashes ids with a secret key. "
            f"Set {ID_KEY_VARIABLE} to the same 16 or more random characters "
            "on the coordinator and on each device"
        )
    return key.encode()


class LocalWorkshop:
    def __init__(
        self,
        local: Config,
        supplied: Supplied,
        hosted: Sequence[str] | None,
        *,
        simulated: bool = False,
        shared_machine: bool = False,
    ) -> None:
        """With `hosted` None, the process hosts the whole federation."""
        self._local, self._supplied, self._hosted, self._simulated = local, supplied, hosted, simulated
        self._adopted: tuple[Mapping[str, Any], Config] | None = None
        self._built_for: tuple[Config, DataDescription | None] | None = None
        self._engines: dict[str | None, Engine] = {}
        self._shared_machine = shared_machine
        self._algorithm: Algorithm | None = None
        self._parties: Parties | None = None
        self._id_key = secrets.token_bytes(32) if hosted is None else b""
        self.description: DataDescription | None = None
        self.labels: dict[str, list[int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker loads for itself."""
        return LocalWorkshop, (self._local, self._supplied, self._hosted), {"_id_key": self._id_key}

    def adopt(self, settings: Mapping[str, Any]) -> Config:
        if self._hosted is None:
            return self._local
        if self._adopted is None or self._adopted[0] != settings:
            config = adopt_plan(settings, self._local)
            check_combination(config, simulated=False)
            if config.mode != "vertical":
                self.algorithm(config)
            check_device_data(config, self._supplied)
            self._adopted = (settings, config)
        return self._adopted[1]

    def algorithm(self, config: Config) -> Algorithm:
        if self._algorithm is None or (self._algorithm.config is not config and self._algorithm.config != config):
            self._algorithm = build_algorithm(config, self._supplied.algorithm)
        return self._algorithm

    def summarise(self, config: Config, node: str) -> DataSummary:
        from fednode.data.load import summarise

        return summarise(config, self._supplied, node)

    def agree(self, config: Config, summaries: Mapping[str, DataSummary]) -> DataDescription:
        from fednode.data.load import agree

        return agree(config, summaries)

    def engine(self, config: Config, node: str | None, agreed: DataDescription | None) -> Engine:
        """Each learner has an engine of its own. Otherwise one serves all the process's nodes."""
        if self._built_for != (config, agreed):
            self.close()
            self._built_for = (config, agreed)
        owner = node if config.learner else None
        if owner not in self._engines:
            self._engines[owner] = self._learner(config, node) if config.learner else self._torch_engine(config, agreed)
        return self._engines[owner]

    def top(self, config: Config) -> Top:
        return self._split_network(config).top

    def bottom(self, config: Config, node: str) -> Bottom:
        return self._split_network(config).bottom(node)

    def _split_network(self, config: Config) -> "Parties":
        from fednode.learning.split import Parties

        if self._parties is None or self._parties.config != config:
            self._parties = Parties(config, self._supplied, self._id_key or id_key_from_environment())
        return self._parties

    def close(self) -> None:
        while self._engines:
            self._engines.popitem()[1].close()

    def _learner(self, config: Config, node: str | None) -> Engine:
        if make := self._supplied.learner:
            return LearnerEngine(make, node, config.seed, getattr(make, "__name__", "the learner"))
        assert config.learner
        return LearnerEngine(load_function("learner", config.learner), node, config.seed, Path(config.learner).name)

    def _torch_engine(self, config: Config, agreed: DataDescription | None) -> Engine:
        if not find_spec("torch"):
            raise UsageError(
                "this federation trains a torch model, and torch is not installed here; install fednode in full"
            )
        # The data comes first, so that a mistake in it shows before torch's slow import.
        data = self._load(self._local if config.baseline else config, agreed)
        self.description, self.labels = data.description, label_counts(data)
        if config.baseline == "pooled":
            data = pooled(data, config.node_ids[0])
        faults = fault_plan(config)
        attacks = {} if faults.quiet else {node: faults.of(node).attack for node in data.rows}
        data = with_flipped_labels(
            data, [node for node, attack in attacks.items() if attack and attack.kind == "label-flip"]
        )
        from fednode.learning.torch_engine import TorchEngine

        return TorchEngine(config, self._supplied, data, self._simulated, one_core=self._shared_machine)

    def _load(self, config: Config, agreed: DataDescription | None) -> FederatedData:
        from fednode.data.load import load_data, loading_key

        if not self._shared_machine:
            return load_data(config, self._supplied, self._hosted, agreed)
        key = loading_key(config)
        if key not in _recent_data:
            while len(_recent_data) >= RECENT_DATA_SETS:
                del _recent_data[next(iter(_recent_data))]
            _recent_data[key] = load_data(config, self._supplied, self._hosted, agreed)
        return _recent_data[key]
