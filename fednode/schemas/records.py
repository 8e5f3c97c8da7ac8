"""What a run's folder records: the lines of `events.jsonl`, and `summary.json`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 1

DropReason = Literal[
    "dropout", "offline", "deadline", "error", "invalid", "surplus", "stale", "out_of_step", "finished"
]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)

    event: str
    time: float = Field(0, description="Unix time.")
    virtual_time: float | None = Field(None, description="Seconds on a simulation's clock.")
    by: str = Field(description="Who recorded it: a node's id, or `coordinator`.")
    round: int

    def stamp(self, time: float, virtual_time: float | None = None) -> None:
        """Roles have no wall clock, so their hosts fill these in."""
        self.__dict__.update(time=time, virtual_time=virtual_time)


class Overview(Record):
    """What the run is. It comes first, and again when the run is resumed."""

    event: Literal["overview"] = "overview"
    settings: dict[str, Any] = Field(description="The shared settings, as a plan carries them.")
    classes: list[str] = Field(default_factory=list)
    labels: dict[str, list[int]] = Field(default_factory=dict, description="Examples of each class, by node.")


class Began(Record):
    """The recorder has stopped waiting for others, and starts on its rounds."""

    event: Literal["began"] = "began"


class Chosen(Record):
    event: Literal["chosen"] = "chosen"
    attempt: int
    nodes: list[str]


class NodeTrained(Record):
    event: Literal["trained"] = "trained"
    node: str
    examples: int
    seconds: float
    metrics: dict[str, float]
    bytes: int
    task: tuple[int, int] | None = Field(None, description="In asynchronous rounds, its task's round and attempt.")


class Dropped(Record):
    event: Literal["dropped"] = "dropped"
    node: str
    reason: DropReason
    detail: str = ""


class Rejected(Record):
    """A message that was thrown away."""

    event: Literal["rejected"] = "rejected"
    sender: str
    reason: str
    detail: str = ""


class Retried(Record):
    event: Literal["retried"] = "retried"
    attempt: int
    detail: str


class CaughtUp(Record):
    """A peer passed over all rounds up to `round`, and took `source`'s weights to start the next from."""

    event: Literal["caught_up"] = "caught_up"
    source: str


class RoundEnded(Record):
    """A coordinator's round, or one peer's."""

    event: Literal["round"] = "round"
    selected: int
    aggregated: list[str] = Field(description="Whose updates went into the recorder's weights.")
    examples: int = Field(0, description="The training examples behind `train_metrics`.")
    train_metrics: dict[str, float] = Field(default_factory=dict)
    scored_on: int = Field(0, description="The examples behind a peer's `metrics`.")
    metrics: Mapping[str, float] = Field(default_factory=dict)
    accuracy_std: float | None = None
    unmixed_metrics: Mapping[str, float] | None = Field(None, description="A peer's scores before it mixed.")
    distance: float | None = Field(None, description="The mean distance from a peer's share to its neighbours'.")
    epsilon: float | None = Field(None, description="The privacy budget spent so far.")
    raw_bytes: int = Field(0, description="The size of one uncompressed update.")
    bytes_up: int
    bytes_down: int
    rejected: int = 0


class Notice(Record):
    event: Literal["notice"] = "notice"
    text: str


class Waiting(Record):
    """Shown while it lasts, and not stored."""

    event: Literal["waiting"] = "waiting"
    nodes: list[str]
    count: int
    purpose: str
    seconds: float


Event = Annotated[
    Overview | Began | Chosen | NodeTrained | Dropped | Rejected | Retried | CaughtUp | RoundEnded | Notice | Waiting,
    Field(discriminator="event"),
]


class RunSummary(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    status: Literal["running", "finished", "failed", "interrupted"]
    transport: Literal["mqtt", "simulated"]
    hosts: str = Field(description="`all`, `coordinator`, or the ids of the nodes that joined from this folder.")
    rounds: int = 0
    accuracy: float | None = None
    accuracy_std: float | None = None
    metrics: dict[str, float] = Field(default_factory=dict, description="The last scores.")
    best_round: int | None = None
    model_sha256: str | None = Field(None, description="Of the file `model.safetensors`.")
    bytes_up: int = 0
    bytes_down: int = 0
    bytes_measured: bool = Field(True, description="False where a simulation counted blob sizes and sent nothing.")
    seconds: float = 0
    virtual_seconds: float | None = None
    rejected: int = Field(0, description="Messages that were thrown away.")
    epsilon: float | None = None
    error: str | None = None
