"""What a process is given beside its configuration."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Supplied:
    """Python objects stand in for the keys whose value in the configuration is `OWN`."""

    model: Any = None
    """A `torch.nn.Module`, or a callable that returns one."""
    data: Any = None
    """A Dataset, an `(x, y)` pair or a DataFrame to split; or a list or dict of them, one for each node."""
    test: Any = None
    learner: Callable[[str | None], Any] | None = None
    algorithm: Any = None
    """A subclass of `fednode.Algorithm`."""
    loss: Callable[..., Any] | None = None
    metrics: Mapping[str, Callable[..., Any]] | None = None
    device_data: Path | Any = None
    """Under `source: nodes`, this device's own data: a path, a Dataset, an `(x, y)` pair or a DataFrame."""
