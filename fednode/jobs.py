"""The work that roles ask for, and the engine that drivers hand it to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from fednode.schemas.dataset import DataDescription
from fednode.wire.layout import Array, Layout, Weights

State = Mapping[str, Any]
"""What a node keeps between rounds: JSON values and NumPy arrays, nested in lists and dicts. Never changed in place."""


@dataclass(slots=True)
class Correction:
    """What an algorithm adds to each local step. It touches trainable tensors only."""

    proximal: float = 0.0
    """Adds `proximal * (w - w_start)` to the gradient, before the optimizer sees it."""
    drift: Weights | None = None
    """Subtracts `lr * drift` after the optimizer's step, outside its momentum."""


@dataclass(slots=True)
class TrainJob:
    node: str
    round: int
    seed: int
    """Derived from the run's seed, the node, the round and the attempt. All of the job's randomness comes from it."""
    weights: Weights
    state: State
    correction: Correction | None = None


@dataclass(slots=True)
class Trained:
    weights: Weights
    examples: int
    metrics: Mapping[str, float]
    """`loss` is the mean training loss."""
    steps: int | None
    state: State


@dataclass(slots=True)
class ScoreJob:
    node: str | None
    """None on the coordinator."""
    weights: Weights
    state: State = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Score:
    """How a model did on `examples` examples. `loss` and `accuracy` fill the columns of those names."""

    examples: int
    metrics: Mapping[str, float]


@dataclass(slots=True)
class Failure:
    """The user's code raised. `error` is one line, with the exception and where it came from."""

    error: str


class Described(Protocol):
    def describe(self) -> Mapping[str, str]:
        """Short lines for the plan that a run prints, under `data`, `model`, `train` and `engine`."""

    def examples(self, node: str) -> int | None:
        """How many training examples the node has, if that is known before it trains."""


class Engine(Described, Protocol):
    """Trains and scores the nodes that one process hosts. One thread calls it at a time."""

    layout: Layout
    """The tensors that are shared."""
    scoring: Literal["central", "nodes", "none"]
    """In horizontal mode, who can score the model. A peer always scores its own."""

    def initial_weights(self) -> Weights: ...

    def workload(self, node: str) -> int | None:
        """How many examples one of the node's jobs passes through the model, if that is known before it trains."""

    def train(self, jobs: Sequence[TrainJob]) -> list[Trained | Failure]: ...

    def score(self, jobs: Sequence[ScoreJob]) -> list[Score | Failure | None]: ...

    def export(self, weights: Weights, state: State) -> dict[str, Array]:
        """The whole model under its own keys: shared, frozen and local tensors."""

    def close(self) -> None:
        """Ends any workers."""


class Half(Described, Protocol):
    """One party's part of a split network, with its rows."""

    description: DataDescription
    steps: int
    """Batches in a round."""

    def begin(self, state: State, round_: int) -> None:
        """Starts a round from this state, or from the initial weights if it is empty."""

    def state(self) -> State: ...

    def export(self, state: State) -> dict[str, Array]: ...


class Bottom(Half, Protocol):
    def hashed_ids(self) -> str: ...

    def align(self, ids: str, training: int) -> None: ...

    def advance(self, gradient: Array | None, step: int, *, scored: bool) -> Array:
        """Applies the last batch's gradient, and embeds this one. After the last come the test rows, if `scored`."""


class Top(Half, Protocol):
    training: int
    tested: int

    def align(self, theirs: Mapping[str, str]) -> Array:
        """Returns its own rows that every node holds too."""

    def take(self, rows: Array) -> str:
        """Splits those rows, and returns their hashed ids in the order of use."""

    def rows_in(self, step: int) -> int: ...

    def step(self, step: int, embeddings: Mapping[str, Array]) -> tuple[float, dict[str, Array]]:
        """Returns the loss, and each node's gradient. A node that is missing is masked with zeros."""

    def score(self, embeddings: Mapping[str, Array]) -> Score: ...
