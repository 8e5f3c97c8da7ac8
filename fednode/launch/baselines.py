"""Runs to compare a federation with: one node with all the data, or each node alone."""

from fednode.errors import UsageError
from fednode.schemas.config import Config

_KEPT = {"name", "seed", "rounds", "data", "task", "model", "learner", "train", "baseline", "engine", "device"}


def as_played(config: Config) -> Config:
    """The configuration that the roles get. A baseline keeps the data, the model and the training, and nothing else."""
    if config.baseline is None:
        return config
    if config.baseline == "pooled" and config.learner:
        raise UsageError("baseline: pooled needs the nodes' data, which a learner keeps to itself")
    kept = {key: getattr(config, key) for key in _KEPT} | {"evaluate": {"every": config.evaluate.every}}
    if config.baseline == "pooled":
        return Config.model_validate({**kept, "nodes": config.node_ids[:1]})
    return Config.model_validate({**kept, "nodes": config.nodes, "mode": "decentralized"})
