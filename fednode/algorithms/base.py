"""What an algorithm is given, and what it may change. With nothing overridden it is FedAvg, or plain averaging.

McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data", arXiv 1602.05629.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from fednode.schemas.config import Config
from fednode.wire.layout import Array

Vector = Array
"""All trainable weights, end to end. Buffers are not in it. Never change one in place."""


@dataclass(slots=True)
class Local:
    """One node's side of a round."""

    model: Vector
    extra: Vector | None
    """The coordinator's extra vector, if the algorithm `has_extra`."""
    state: dict[str, Any]
    """The node's own. Assign to its keys; it is kept if the update counts."""
    lr: float


@dataclass(slots=True)
class NodeUpdate:
    node: str
    weights: Vector
    weight: float
    """Its part in the round's mean. These add up to 1."""
    steps: int | None = None
    extra: Vector | None = None
    base: Vector | None = None
    staleness: int = 0
    """In asynchronous rounds, the model that it started from and how many rounds ago that was."""


@dataclass(slots=True)
class Step:
    """The coordinator's side of a round, or a peer's once it has heard its neighbours."""

    round: int
    model: Vector
    mean: Vector
    """The weighted mean of the updates."""
    updates: Sequence[NodeUpdate]
    """Empty unless the algorithm `needs_updates`. On a peer its own comes first."""
    population: int
    state: dict[str, Any]
    """Assign to its keys; it is checkpointed. On a peer it is the same as `Local.state`."""
    extra: Vector | None = None
    """Assign to it to change what nodes get as `Local.extra`. It starts as zeros."""


@dataclass(slots=True)
class Adjustment:
    """What to add to each of a node's local steps."""

    proximal: float = 0.0
    """Adds `proximal * (w - model)` to the gradient."""
    drift: Vector | None = None
    """Subtracts `lr * drift` after the optimizer's step, outside its momentum."""


class Algorithm:
    modes: ClassVar[tuple[str, ...]] = ("horizontal", "decentralized")
    exchange: ClassVar[Literal["rounds", "buffered", "pairs", "pushes", "allreduce"]] = "rounds"
    needs_updates: ClassVar[bool] = False
    """`step` reads each update, so all are held in memory. Privacy allows only their noised mean."""
    needs_steps: ClassVar[bool] = False
    needs_sgd: ClassVar[bool] = False
    has_extra: ClassVar[bool] = False
    """A second vector travels with the weights, both ways. It must arrive exactly."""
    robust: ClassVar[bool] = False
    """Buffers take the median in place of the mean."""

    def __init__(self, config: Config) -> None:
        self.config, self.settings, self.options = config, config.algorithm, config.algorithm.options

    def adjust(self, local: Local) -> Adjustment | None:
        """On a node, before it trains."""
        return None

    def after_training(self, local: Local, trained: Vector, steps: int | None) -> Vector | None:
        """On a node. Returns the update's extra vector, if the algorithm has one."""
        return None

    def step(self, step: Step) -> Vector:
        """Returns the new model."""
        return step.mean

    @classmethod
    def overrides(cls, *methods: str) -> bool:
        return any(getattr(cls, method) is not getattr(Algorithm, method) for method in methods)
