"""The `model:` and `train:` sections."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fednode.schemas.base import OWN, Choice, Count, NonNegative, Positive, Section, Whole, is_code, suggestion

NORM_LAYERS = "norm-layers"
"""The pattern that stands for all normalisation layers."""

LOSSES = {"classification": ("cross-entropy", "nll", "bce"), "regression": ("mse", "mae", "huber")}
"""The built-in losses of each task. The first is its default."""


def _as_patterns(given: Any) -> Any:
    if given is None:
        return ()
    items = given if isinstance(given, list | tuple) else [given]
    return [str(item) if type(item) is int else item for item in items]  # A Sequential numbers its layers.


Patterns = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=500)], ...],
    Field(max_length=1000),
    BeforeValidator(_as_patterns),
]


class Model(Choice):
    kinds: ClassVar = {"linear": (), "mlp": ("hidden",), "lenet": ("padding",), "cnn": ()}

    kind: str = "mlp"
    hidden: tuple[Count, ...] = Field((200, 200), max_length=100)
    padding: Whole = Field(2, le=100)
    weights: str | None = Field(None, description="Start from this safetensors file, .pt file or run folder.")
    fresh: Patterns = Field((), description="Tensors that are not taken from `weights`, such as a new head.")
    frozen: Patterns = Field((), description="Tensors that are neither trained nor sent.")
    local: Patterns = Field((), description="Tensors that each node trains and keeps to itself.")

    def keys_of_kind(self) -> tuple[str, ...]:
        # Any other kind is the user's code or a torchvision name, and is checked when the model is built.
        return (*self.kinds.get(self.kind, ()), "weights", "fresh", "frozen", "local")

    @model_validator(mode="after")
    def _check_fresh(self) -> Self:
        if self.fresh and self.weights is None:
            raise ValueError("'fresh' has no effect without 'weights'; remove it or name the weights to start from")
        return self


class Schedule(Choice):
    kinds: ClassVar = {
        "constant": ("warmup",),
        "step": ("every", "factor", "warmup"),
        "exponential": ("decay", "warmup"),
        "cosine": ("rounds", "min_lr", "warmup"),
    }

    kind: str = "constant"
    warmup: Whole = Field(0, description="Rounds over which the rate rises to `lr`, before the schedule begins.")
    every: Count = Field(10, description="Rounds between drops.")
    factor: Positive = Field(0.1, le=1, description="Each drop multiplies the rate by this.")
    decay: Positive = Field(0.99, le=1, description="Each round multiplies the rate by this.")
    rounds: Count | None = Field(None, description="The rate is `min_lr` after this round. Null: the run's last.")
    min_lr: NonNegative = 0


class Train(Section):
    epochs: Count | None = Field(None, description="Passes over a node's examples each round. Null: 1.")
    steps: Count | None = Field(None, description="Batches each round, in place of `epochs`.")
    batch_size: Count = 32
    lr: NonNegative = 0.05
    schedule: Schedule = Field(default_factory=Schedule)
    momentum: float = Field(0, ge=0, lt=1)
    weight_decay: NonNegative = 0
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    loss: str = Field("auto", description="A built-in name or file.py:function. Auto: cross-entropy, or mse.")
    metrics: str | None = Field(None, description="file.py:function, which adds metrics to each score.")
    threads: Count = Field(1, le=1024)

    def lr_in(self, round_: int, rounds: int) -> float:
        """The learning rate of a round, counted from 1, in a run of `rounds`."""
        schedule = self.schedule
        if round_ <= schedule.warmup:
            return self.lr * round_ / (schedule.warmup + 1)
        done = round_ - schedule.warmup - 1
        if schedule.kind == "step":
            return self.lr * schedule.factor ** (done // schedule.every)
        if schedule.kind == "exponential":
            return self.lr * schedule.decay**done
        if schedule.kind == "cosine":
            progress = min(1, done / max(1, (schedule.rounds or rounds) - schedule.warmup))
            return schedule.min_lr + (self.lr - schedule.min_lr) * (1 + math.cos(math.pi * progress)) / 2
        return self.lr

    def outputs_for(self, targets: int) -> int:
        """How many outputs a model needs for so many classes or regression targets."""
        return 1 if self.loss == "bce" else targets

    @field_validator("loss")
    @classmethod
    def _check_loss(cls, loss: str) -> str:
        known = ("auto", *LOSSES["classification"], *LOSSES["regression"])
        if loss not in (*known, OWN) and not is_code(loss):
            raise ValueError(f"{loss!r:.60} is neither a built-in loss nor file.py:function; {suggestion(loss, known)}")
        return loss

    @field_validator("metrics")
    @classmethod
    def _check_metrics(cls, metrics: str | None) -> str | None:
        if metrics not in (None, OWN) and not is_code(str(metrics)):
            raise ValueError(f"give it as file.py:function (got {metrics!r:.80})")
        return metrics

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise ValueError("give 'epochs' or 'steps', not both; set the other to null")
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(f"'momentum' has no effect with optimizer '{self.optimizer}'; set it to 0 or use sgd")
        if self.schedule.min_lr > self.lr:
            raise ValueError(f"schedule.min_lr ({self.schedule.min_lr}) is above lr ({self.lr}); lower it")
        return self
