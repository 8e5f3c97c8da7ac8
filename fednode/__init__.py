"""Federated learning over MQTT."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fednode.algorithms.base import Adjustment, Algorithm, Local, NodeUpdate, Step
    from fednode.api import Result, coordinate, join, load, run, simulate
    from fednode.errors import FednodeError, RunError, UsageError
    from fednode.jobs import Score
    from fednode.learning.learner import Context, Fit, Learner

__all__ = [
    "Adjustment",
    "Algorithm",
    "Context",
    "FednodeError",
    "Fit",
    "Learner",
    "Local",
    "NodeUpdate",
    "Result",
    "RunError",
    "Score",
    "Step",
    "UsageError",
    "coordinate",
    "join",
    "load",
    "run",
    "simulate",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts quickly.
    if name in __all__:
        for module in ("errors", "learning.learner", "algorithms.base", "api"):
            if hasattr(loaded := import_module(f"fednode.{module}"), name):
                return getattr(loaded, name)
    raise AttributeError(f"module 'fednode' has no attribute '{name}'")
