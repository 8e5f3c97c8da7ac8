"""Reads a module as a chain of batchable layers. Whatever might make the two differ is a reason not to."""

import copy
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from fednode.learning.batched.layers import Activation, Convolution, Dropout, Layer, Linear, MaxPool, Reshape
from fednode.learning.batched.vocabulary import MODULES, Unbatchable, of_function, of_module
from fednode.reseeding import generator_states, seeded_globals

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_WRITES = r"__set(item)?__|__i(add|sub|mul|truediv)__|.*[^_]_"
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


@dataclass(frozen=True)
class Chain:
    layers: tuple[Layer, ...]
    values: int
    """How many activations one example makes."""
    products: int
    """How many multiplications one example's forward pass takes."""


def tensors_of(layer: Layer) -> list[str]:
    names = (layer.weight, layer.bias) if isinstance(layer, Linear | Convolution) else ()
    return [name for name in names if name]


def trace(module: nn.Module, example: Tensor) -> Chain:
    """The chain that the module is, in training and in scoring, for batches of this one example."""
    _check_parts(module)
    module = copy.deepcopy(module)  # Tracing may leave proxies in it.
    chains = set()
    try:
        with warnings.catch_warnings(action="ignore"):
            for training in (True, False):
                before = _surroundings(module.train(training))
                with _NoWrites():
                    graph = _Tracer().trace(module)
                if _surroundings(module) != before:
                    raise Unbatchable("its forward keeps state or draws random numbers")
                found = [_read(module, graph, torch.stack([example] * rows)) for rows in (1, 3)]
                if any(isinstance(layer, Dropout) and layer.active != training for layer in found[0].layers):
                    raise Unbatchable("its Dropout does not follow the mode")
                chains.update(found)
                _check_outputs(module, graph, torch.stack([example, example + 1]))
            _check_gradients(module.train()(torch.stack([example] * 2)))
    except Unbatchable:
        raise
    except Exception as error:
        raise Unbatchable("torch.fx cannot trace its forward") from error
    if len(chains) > 1:
        raise Unbatchable("its forward depends on the mode or the size of the batch")
    chain = chains.pop()
    used = [name for layer in chain.layers for name in tensors_of(layer)]
    if sorted(used) != sorted(module.state_dict()):
        raise Unbatchable("it has tied, reused or unused tensors")
    return chain


def _check_parts(module: nn.Module) -> None:
    everywhere = vars(torch.nn.modules.module)
    for layer in module.modules():
        kind = type(layer)
        if kind.__module__.startswith("torch.") and kind not in (*MODULES, *_CONTAINERS):
            raise Unbatchable(f"it has a {kind.__name__} layer")
        if kind not in MODULES and isinstance(layer, MODULES):
            raise Unbatchable(f"its {kind.__name__} layer overrides one of torch's")
        hooks = [getattr(layer, name) or everywhere[f"_global{name}"] for name in _HOOKS]
        hooks += [own._backward_hooks or own._post_accumulate_grad_hooks for own in layer.parameters(recurse=False)]
        if any(hooks) or "forward" in vars(layer) or kind.__call__ is not nn.Module.__call__:
            raise Unbatchable("it has hooks")


def _surroundings(module: nn.Module) -> list[Any]:
    """Changes if a forward pass does anything that a graph would not repeat."""
    attributes = [
        (name, id(value), len(value) if isinstance(value, list | dict | set) else 0)
        for layer in module.modules()
        for name, value in vars(layer).items()
        if not name.startswith("_tensor_constant")
    ]
    return [attributes, generator_states()]


class _NoWrites(torch.overrides.TorchFunctionMode):
    """A write to a real tensor would happen once, while tracing, and be missing from the graph."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and isinstance(args[0], Tensor) and re.fullmatch(_WRITES, getattr(func, "__name__", "")):
            raise Unbatchable("its forward changes a tensor in place")
        return func(*args, **(kwargs or {}))


class _Tracer(fx.Tracer):
    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        if not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            raise Unbatchable("its forward turns gradients off or changes precision")
        return super().create_node(*args, **kwargs)

    def trace(self, root: Any, concrete_args: Any = None) -> fx.Graph:
        # As a child, a bare layer is a leaf, and a forward's optional arguments keep their defaults.
        return super().trace(nn.Sequential(root), concrete_args)


def _check_outputs(module: nn.Module, graph: fx.Graph, batch: Tensor) -> None:
    with seeded_globals(0):
        traced = fx.Interpreter(nn.Sequential(module), graph=graph).run(batch.clone())
    with seeded_globals(0):
        real = module(batch)
    if not torch.equal(traced, real):
        raise Unbatchable("its forward does something that torch.fx does not see")


def _check_gradients(outputs: Tensor) -> None:
    steps: list[Any] = [outputs.grad_fn]
    while steps:
        step = steps.pop()
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            raise Unbatchable("it has its own autograd function")
        try:
            for name in dir(step):
                if name.startswith("_saved_"):
                    getattr(step, name)  # Checks what backward would, without starting autograd's threads.
        except RuntimeError:
            raise Unbatchable("a layer that works in place overwrites what autograd needs") from None
        steps += [earlier for earlier, _ in step.next_functions if earlier is not None]


def _calls(root: nn.Module, graph: fx.Graph, batch: Tensor) -> Iterator[tuple[fx.Node, Any, Any, Any]]:
    """Runs the graph. Yields each call that makes a tensor, with its arguments and result."""
    runner = fx.Interpreter(root, garbage_collect_values=False, graph=graph)
    runner.run(batch)
    last = next(iter(graph.nodes))
    for node in list(graph.nodes)[1:]:
        value, sources = runner.env[node], [n for n in node.all_input_nodes if isinstance(runner.env[n], Tensor)]
        if not isinstance(value, Tensor):
            asked = node.args[1] if node.target is getattr else node.target
            if node.op == "output" or (sources and asked not in ("size", "shape", "dim", "ndim")):
                raise Unbatchable("its forward is not a plain chain of layers")
        elif sources != [last] or node.args[:1] != (last,):
            raise Unbatchable("its forward is not a plain chain of layers")
        elif value.shape[:1] != batch.shape[:1] or value.dtype != batch.dtype:
            raise Unbatchable("its forward mixes rows or dtypes")
        elif node.op != "output":
            yield node, *runner.fetch_args_kwargs_from_env(node), value
            last = node


def _read(module: nn.Module, graph: fx.Graph, batch: Tensor) -> Chain:
    root, names = nn.Sequential(module), {id(tensor): name for name, tensor in module.named_parameters()}
    layers: list[Layer] = []
    values, products = batch[0].numel(), 0
    for node, args, kwargs, y in _calls(root, graph, batch):
        if node.op == "call_module":
            part = root.get_submodule(str(node.target))
            found = of_module(part, names, args[0], y)
            if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d):
                products += y[0].numel() * part.weight[0].numel()
        else:
            found = of_function(node.target, args, kwargs, y)
        if found != [Reshape(tuple(args[0].shape[1:]))]:
            layers += found
            values += y[0].numel() * any(not isinstance(layer, Reshape) for layer in found)
    return Chain(_tuned(layers), values, products)


def _tuned(layers: list[Layer]) -> tuple[Layer, ...]:
    for at, layer in enumerate(layers):
        if layer != Activation("relu"):
            continue
        if at + 1 < len(layers) and isinstance(layers[at + 1], MaxPool):
            layers[at], layers[at + 1] = layers[at + 1], layer  # They commute, and ReLU has less to do afterwards.
        elif at and isinstance(layers[at - 1], Linear | Convolution | MaxPool):
            layers[at] = Activation("relu_")  # In place, since those layers do not look at their output again.
    return tuple(layers)
