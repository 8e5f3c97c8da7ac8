"""The configuration of a run."""

from collections import Counter
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from fednode.schemas.algorithm import ROBUST_RULES, AlgorithmChoice, Privacy
from fednode.schemas.base import (
    OWN,
    Choice,
    Count,
    Name,
    NodeId,
    NonNegative,
    Positive,
    Section,
    Whole,
    explain,
    is_code,
)
from fednode.schemas.conditions import MAX_NODES, Faults, Fleet, NodeIds, check_ranges
from fednode.schemas.data import Data, Word, Words
from fednode.schemas.training import Model, Train

Nodes = int | tuple[str, ...] | Literal["open"]


def _check_nodes(given: Any) -> Nodes:
    if isinstance(given, str) and given.isdecimal():
        given = int(given)
    if given == "open":
        return "open"
    if type(given) is int and 1 <= given <= MAX_NODES:
        return given
    if not isinstance(given, list | tuple):
        raise ValueError(f"give a count from 1 to {MAX_NODES:,}, a list of names, or 'open' (got {given!r:.60})")
    try:
        names: tuple[str, ...] = TypeAdapter(NodeIds).validate_python(given)
    except ValidationError as error:
        raise ValueError(explain(error, most=1)) from None
    # Ids name files, and some file systems ignore letter case.
    name, times = Counter(map(str.lower, names)).most_common(1)[0]
    if times > 1:
        raise ValueError(f"'{name}' is listed twice")
    return names


@lru_cache(maxsize=2)
def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


class Round(Section):
    fraction: float = Field(1.0, gt=0, le=1, description="The share of the nodes whose updates a round takes.")
    over_select: float = Field(1.0, ge=1, description="Choose this many times more, and take the first to answer.")
    min_nodes: Count = Field(1, description="With fewer updates, the model stays and the round is tried again.")
    retries: Whole = Field(10, description="How often in a row a round is tried again before the run fails.")
    wait_for: Count | None = Field(None, description="How many nodes round 1 waits for. Null: all.")
    deadline: Positive = Field(3600, description="Seconds that a live node is waited for.")
    grace: NonNegative = Field(5, description="Seconds that a node which went offline is waited for.")
    rejoin: NonNegative = Field(30, description="Seconds that a resumed process waits for the others to return.")
    patience: Positive = Field(3600, description="Seconds without enough nodes, or a broker, before the run fails.")
    keepalive: int = Field(15, ge=2, le=3600, description="Seconds between pings, which find a silent link.")
    max_examples: Count = Field(100_000_000, description="An update that claims more examples is refused.")


class Evaluate(Section):
    short_for = "every"

    every: Whole = Field(1, description="Score every so many rounds, and after the last. 0: never.")
    unmixed: bool = Field(True, description="Peers also score their weights before they mix.")


class Stop(Section):
    """Which score makes a model the best, and when to end early."""

    metric: str | None = Field(None, max_length=64, description="Null: accuracy, or loss where there is none.")
    goal: Literal["max", "min"] | None = Field(None, description="Null: min for losses and errors, else max.")
    target: float | None = Field(None, description="End once the score is this good.")
    patience: Count | None = Field(None, description="End after this many scored rounds without a better score.")


class Topology(Choice):
    kinds: ClassVar = {
        "ring": (),
        "full": (),
        "random-regular": ("degree",),
        "star": ("hub",),
        "torus": ("rows",),
        "exponential": (),
        "edges": ("edges",),
    }

    kind: str = "ring"
    degree: Count = 3
    hub: NodeId | None = Field(None, description="Null: the first node.")
    rows: Count | None = Field(None, description="Null: as near to square as the node count allows.")
    edges: tuple[tuple[NodeId, NodeId], ...] = ()


class Codec(Choice):
    kinds: ClassVar = {"none": (), "lossless": (), "float16": (), "quantized": ("step",), "topk": ("fraction",)}

    kind: str = "lossless"
    step: Positive = Field(4, ge=0.05, le=64, description="The grid's step, in multiples of an update's RMS.")
    fraction: Positive = Field(0.05, le=1, description="The share of the values that is sent.")

    @property
    def tracking_step(self) -> float:
        """For a copy that follows a model. Rounding to the nearest could stall at a step of twice the RMS."""
        return min(self.step / 4, 1.5)

    @property
    def exact(self) -> bool:
        return self.kind in ("none", "lossless")


class Vertical(Section):
    id: Word | None = Field(None, description="The column that names a row. Required where devices bring files.")
    columns: dict[NodeId, Words] = Field(default_factory=dict, description="Each node's columns. Empty: an even split.")
    embedding: Count = Field(16, le=4096, description="The values that a node sends for each row.")
    top: tuple[Count, ...] = Field((64,), max_length=100, description="The top model's hidden layers.")

    def __hash__(self) -> int:
        return hash((self.id, self.embedding, self.top))


class Config(Section):
    name: Name = "demo"
    mode: Literal["horizontal", "decentralized", "vertical"] = "horizontal"
    seed: Whole = 0
    nodes: Annotated[Nodes, BeforeValidator(_check_nodes)] = 10
    rounds: Count = 20
    data: Data = Field(default_factory=Data)
    task: Literal["auto", "classification", "regression"] = "auto"
    model: Model = Field(default_factory=Model)
    learner: str | None = None
    train: Train = Field(default_factory=Train)
    round: Round = Field(default_factory=Round)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    stop: Stop = Field(default_factory=Stop)
    weighting: Literal["examples", "uniform"] = "examples"
    algorithm: AlgorithmChoice = Field(default_factory=AlgorithmChoice)
    privacy: Privacy | None = None
    topology: Topology = Field(default_factory=Topology)
    vertical: Vertical = Field(default_factory=Vertical)
    codec: Codec = Field(default_factory=Codec)
    faults: Faults = Field(default_factory=Faults)
    fleet: Fleet = ()
    baseline: Literal["pooled", "alone"] | None = None
    engine: Literal["auto", "sequential"] = "auto"
    device: str = Field("cpu", pattern=r"^(cpu|mps|cuda(:\d+)?)$")

    @property
    def coordinated(self) -> bool:
        return self.mode != "decentralized"

    @property
    def node_ids(self) -> tuple[str, ...]:
        """The roster, in node order. Empty under `nodes: open`."""
        if isinstance(self.nodes, int):
            return _numbered(self.nodes)
        return () if self.nodes == "open" else self.nodes

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_mode(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        algorithm = given.get("algorithm") or {}
        kind = algorithm.get("kind") if isinstance(algorithm, dict) else getattr(algorithm, "kind", algorithm)
        if given.get("mode") == "decentralized":
            given = {**given, "algorithm": algorithm if kind else {"kind": "average", **algorithm}}
            return given if kind == "allreduce" else {"weighting": "uniform", **given}
        return {"weighting": "uniform", **given} if given.get("privacy") or kind in ROBUST_RULES else given

    @model_validator(mode="before")
    @classmethod
    def _check_ranges(cls, given: Any) -> Any:
        if isinstance(given, dict):
            check_ranges([given.get("faults"), given.get("fleet")])
        return given

    @model_validator(mode="after")
    def _check_learner(self) -> Self:
        if self.learner not in (None, OWN) and not is_code(str(self.learner)):
            raise ValueError(f"learner: give it as file.py:function (got {self.learner!r:.80})")
        return self
