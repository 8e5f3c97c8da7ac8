"""The `algorithm:` and `privacy:` sections."""

from typing import ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from fednode.schemas.base import OWN, Choice, Count, NonNegative, Positive, Section, Whole, is_code

ROBUST_RULES = ("median", "trimmed-mean", "krum")
_ADAPTIVE = ("lr", "beta1", "beta2", "tau")


class AlgorithmChoice(Choice):
    kinds: ClassVar = {
        "fedavg": (),
        "fedprox": ("mu",),
        "fedavgm": ("lr", "momentum"),
        "fedadam": _ADAPTIVE,
        "fedyogi": _ADAPTIVE,
        "scaffold": ("lr",),
        "fednova": (),
        "fedbuff": ("lr", "buffer", "exponent", "max_staleness"),
        "fedasync": ("lr", "exponent", "max_staleness"),
        "median": (),
        "trimmed-mean": ("trim",),
        "krum": ("faulty", "keep"),
        "average": (),
        "exact-diffusion": ("strength",),
        "gossip": (),
        "async-gossip": (),
        "allreduce": (),
    }

    kind: str = "fedavg"
    mu: NonNegative = Field(0.01, description="The weight of the proximal term.")
    lr: Positive | None = Field(None, description="The coordinator's learning rate. Null: the algorithm's default.")
    momentum: float = Field(0.9, ge=0, lt=1)
    beta1: float = Field(0.9, ge=0, lt=1)
    beta2: float = Field(0.99, ge=0, lt=1)
    tau: Positive = Field(1e-3, description="The degree of adaptivity.")
    buffer: Count | None = Field(None, description="Updates in a round. Null: half of those training, at most 10.")
    exponent: NonNegative = Field(0.5, description="An update that is s rounds old weighs (1 + s) ** -exponent.")
    max_staleness: Whole = Field(20, le=1000, description="An update that is older than this is dropped.")
    trim: float = Field(0.2, ge=0, lt=0.5, description="The share that is cut from each end.")
    faulty: Whole | None = Field(None, description="How many nodes may attack. Null: a fifth, rounded up.")
    keep: Count | None = Field(None, description="How many updates are averaged. Null: all but `faulty`.")
    strength: Positive = Field(0.5, le=1, description="1 is the paper's correction; less is stable under dropout.")
    options: dict[str, JsonValue] = Field(default_factory=dict, description="For the user's own algorithm.")

    def keys_of_kind(self) -> tuple[str, ...]:
        return ("options",) if self.kind == OWN or is_code(self.kind) else super().keys_of_kind()

    def __hash__(self) -> int:
        return hash(self.kind)


class Privacy(Section):
    clip: Positive = Field(1.0, description="The largest L2 norm of a node's update.")
    noise: Positive | None = Field(None, description="The noise's standard deviation, in multiples of `clip`.")
    epsilon: Positive | None = Field(None, description="The budget for the whole run, from which `noise` follows.")
    delta: Positive = Field(1e-5, lt=1)
    where: Literal["coordinator", "node"] = "coordinator"
    repeatable: bool = Field(False, description="Draw noise and cohorts from the seed. For simulations only.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.noise is None) == (self.epsilon is None):
            raise ValueError("give either 'noise' or 'epsilon'")
        return self
