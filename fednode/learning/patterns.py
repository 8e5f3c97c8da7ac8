"""Picks a module's tensors by name patterns."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from fednode.errors import UsageError
from fednode.learning.tensors import first_names
from fednode.schemas.base import suggestion
from fednode.schemas.training import NORM_LAYERS

_NORMS = (_NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


def select(key: str, patterns: Sequence[str], module: nn.Module) -> set[str]:
    """The `state_dict` names that the patterns pick, with all that are tied to them. `!pattern` takes some out."""
    firsts = first_names(module.state_dict())
    chosen: set[str] = set()
    for pattern in patterns:
        found = {firsts[name] for name in _matches(pattern.removeprefix("!"), module)}
        if not found:
            layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in firsts))
            hint = suggestion(pattern, [*layers, NORM_LAYERS])
            raise UsageError(f"{key}: '{pattern}' matches no tensor of the model; {hint:.400}")
        if pattern.startswith("!") and not found & chosen:
            raise UsageError(f"{key}: '{pattern}' takes nothing out; put it after a wider pattern, such as '*'")
        chosen = chosen - found if pattern.startswith("!") else chosen | found
    return {name for name, first in firsts.items() if first in chosen}


def _matches(pattern: str, module: nn.Module) -> list[str]:
    names = module.state_dict()
    if pattern == NORM_LAYERS:
        norms = {name for name, layer in module.named_modules(remove_duplicate=False) if isinstance(layer, _NORMS)}
        return [name for name in names if name.rpartition(".")[0] in norms]
    return [name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
