"""What nodes tell each other about their data, and what they agree on."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class DataSummary(BaseModel):
    """One node's data, without any of its rows."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class DataDescription(BaseModel):
    """All that is needed to build the model, and to turn any file of this kind into its inputs."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    task: Literal["classification", "regression"]
    input_shape: tuple[int, ...]
    outputs: int
    """The number of classes, or of regression targets."""
    classes: tuple[str, ...] = ()
    target_mean: tuple[float, ...] = ()
    target_scale: tuple[float, ...] = ()
    """Where these are given, `y` is `(target - target_mean) / target_scale`."""
