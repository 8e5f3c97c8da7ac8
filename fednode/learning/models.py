"""Builds the module that a run trains."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from fednode.errors import UsageError
from fednode.learning.architectures import named_model
from fednode.learning.isolation import isolated, seed_generators
from fednode.learning.tensors import Feeder, first_names
from fednode.schemas.base import OWN, is_code
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.seeds import derive
from fednode.supplied import Supplied
from fednode.usercode import blamed_on, load_function, not_supplied


def build_module(config: Config, supplied: Supplied, description: DataDescription) -> nn.Module:
    """A fresh module on the CPU, with the seeded initial weights. `model.weights` is not read."""
    kind, outputs = config.model.kind, config.train.outputs_for(description.outputs)
    if kind == OWN and supplied.model is None:
        raise not_supplied("model")
    with isolated(), blamed_on("model: building it"):
        # A user's file runs before the seeding, so it makes no difference whether it has run before.
        source = supplied.model if kind == OWN else load_function("model", kind) if is_code(kind) else None
        seed_generators(derive(config.seed, "model"))
        if source is None:
            with _default_dtype(torch.float32):
                built = named_model(config.model, description.input_shape, outputs)
            if description.form == "table" and description.task == "classification" and description.input_scale:
                _keep_variance(built)
            return built
        module = source if isinstance(source, nn.Module) else source()
        if not isinstance(module, nn.Module):
            raise UsageError(f"model: the function must return a torch.nn.Module, not {type(module).__name__}")
        # A function may hand out layers that its owner keeps, and then it hands them out again.
        again = module if module is source else source()
        borrowed = not set(module.modules()).isdisjoint(again.modules())
        module = _own(module, borrowed)
        if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
            with torch.no_grad():
                module.eval()(Feeder(module).inputs(np.zeros((2, *description.input_shape), description.input_dtype)))
        return module.train()


def _keep_variance(module: nn.Module) -> None:
    """He's initialisation of the hidden layers. Torch's own is so small that a short table runs out of steps."""
    for layer in [layer for layer in module.modules() if isinstance(layer, nn.Linear)][:-1]:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _refuse_other_views(module: nn.Module, names: list[str]) -> None:
    """A tie across shapes, as in `Parameter(weight.t())`, would not outlast copying or averaging."""
    first_at: dict[int, str] = {}
    for name in names:
        tensor = module.get_parameter(name)
        stored = not nn.parameter.is_lazy(tensor) and tensor.numel()
        if stored and (first := first_at.setdefault(tensor.data_ptr(), name)) != name:
            raise UsageError(f"model: '{name}' is another view of '{first}'; keep one, and take the view in forward")


def _own(module: nn.Module, borrowed: bool) -> nn.Module:
    """A module that is ours to change. Parameters that share memory become one, so they stay tied when it moves."""
    firsts = first_names(dict(module.named_parameters(remove_duplicate=False)))
    _refuse_other_views(module, list(dict.fromkeys(firsts.values())))
    if borrowed:
        # The older weight_norm and pruning cache a computed tensor, which deepcopy refuses.
        cached = [value for layer in module.modules() for value in vars(layer).values() if torch.is_tensor(value)]
        module = copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in cached if tensor.grad_fn})
    for name, first in firsts.items():
        if name != first:
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, module.get_parameter(first))
    return module.cpu()
