"""What a role needs from the world. The MQTT driver and the simulator each provide it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from fednode.algorithms.base import Algorithm
from fednode.errors import FednodeError
from fednode.flow import Pending, Scheduler
from fednode.jobs import Bottom, Described, Engine, Failure, Score, ScoreJob, Top, Trained, TrainJob
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription, DataSummary
from fednode.schemas.records import Record
from fednode.wire.codecs.coder import Coder
from fednode.wire.layout import Array, Part
from fednode.wire.letters import Blob

T = TypeVar("T")
Tensors = Mapping[str, Array]


@dataclass(slots=True)
class Checkpoint:
    round: int
    """The owner's records of later rounds are dropped when it resumes from here."""
    tree: dict[str, Any]
    """JSON values and arrays, nested in lists and dicts."""


@dataclass
class Outcome:
    status: Literal["finished", "failed", "interrupted"]
    error: FednodeError | None = None
    model: Tensors | None = None
    best: Tensors | None = None
    best_round: int | None = None
    description: DataDescription | None = None
    rounds: int | None = None
    """How many rounds the run had, for a node that ends none itself."""
    is_part: bool = False
    """The model is one party's part of a split network."""


class Workshop(Protocol):
    """This process's data and code. Its methods may be slow, so roles call them through `Host.learn`."""

    def adopt(self, settings: Mapping[str, Any]) -> Config:
        """The configuration that a plan comes to here."""

    def algorithm(self, config: Config) -> Algorithm: ...

    def summarise(self, config: Config, node: str) -> DataSummary: ...

    def agree(self, config: Config, summaries: Mapping[str, DataSummary]) -> DataDescription: ...

    def engine(self, config: Config, node: str | None, agreed: DataDescription | None) -> Engine: ...

    def top(self, config: Config) -> Top: ...

    def bottom(self, config: Config, node: str) -> Bottom: ...

    @property
    def description(self) -> DataDescription | None:
        """Of the data behind the newest engine."""


class Host(Scheduler, Protocol):
    workshop: Workshop

    def configure(self, config: Config) -> None:
        """Applies the run's keepalive and link faults to the node's connection."""

    def introduce(self, config: Config, subject: Described) -> None:
        """Says what the run is about to do."""

    def coder(self, config: Config, parts: Sequence[Part]) -> Coder: ...

    def learn(self, work: Callable[[], T]) -> Pending[T]:
        """Runs `work` where training runs."""

    def train(self, engine: Engine, job: TrainJob) -> Pending[Trained | Failure]: ...

    def score(self, engine: Engine, job: ScoreJob) -> Pending[Score | Failure | None]: ...

    def pace(self, examples: int) -> Pending[None]:
        """Lets the time pass that a simulated device takes for these. A real one has taken it already."""

    def spill(self, blob: Blob) -> Pending[Blob]:
        """The same blob, backed by a file instead of memory."""

    def save(self, checkpoint: Checkpoint) -> Pending[None]:
        """Settles once the checkpoint, and all that was reported before it, would survive a crash."""

    def report(self, record: Record) -> None: ...

    def finish(self, outcome: Outcome) -> None: ...
