"""The `model:` and `train:` sections."""

from typing import ClassVar, Literal

from pydantic import Field

from fednode.schemas.base import Choice, Count, NonNegative, Section, Whole


class Model(Choice):
    kinds: ClassVar = {"linear": (), "mlp": ("hidden",), "lenet": ("padding",), "cnn": ()}

    kind: str = "mlp"
    hidden: tuple[Count, ...] = Field((200, 200), max_length=100)
    padding: Whole = 2

    def keys_of_kind(self) -> tuple[str, ...]:
        # Any other kind is the user's code or a torchvision name, and is checked when the model is built.
        return self.kinds.get(self.kind, ())


class Train(Section):
    epochs: Count | None = None
    steps: Count | None = None
    batch_size: Count = 32
    lr: NonNegative = 0.05
    momentum: float = Field(0, ge=0, lt=1)
    weight_decay: NonNegative = 0
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    threads: Count = 1
