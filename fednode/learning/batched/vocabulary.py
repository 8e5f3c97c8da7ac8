"""The torch modules and functions that can be batched, and the layers that each becomes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fednode.learning.batched.layers import (
    Activation,
    AveragePool,
    Convolution,
    Dropout,
    Layer,
    Linear,
    MaxPool,
    Pair,
    Permute,
    Reshape,
)


class Unbatchable(Exception):
    """Its text ends the sentence "node by node, because ..."."""


_MAX_POOL = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
_AVERAGE_POOL = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override")
_RESHAPES = ("flatten", "unflatten", "view", "reshape", "squeeze", "unsqueeze", "contiguous")

# Each function's module, and the arguments after the input, which that module holds as attributes.
_FUNCTIONS: dict[str, tuple[type[nn.Module], tuple[str, ...]]] = {
    "relu": (nn.ReLU, ()),
    "tanh": (nn.Tanh, ()),
    "sigmoid": (nn.Sigmoid, ()),
    "silu": (nn.SiLU, ()),
    "leaky_relu": (nn.LeakyReLU, ("negative_slope",)),
    "elu": (nn.ELU, ("alpha",)),
    "gelu": (nn.GELU, ("approximate",)),
    "softmax": (nn.Softmax, ("dim",)),
    "log_softmax": (nn.LogSoftmax, ("dim",)),
    "dropout": (nn.Dropout, ("p", "training")),
    "dropout2d": (nn.Dropout2d, ("p", "training")),
    "max_pool1d": (nn.MaxPool1d, _MAX_POOL),
    "max_pool2d": (nn.MaxPool2d, _MAX_POOL),
    "avg_pool1d": (nn.AvgPool1d, _AVERAGE_POOL[:-1]),
    "avg_pool2d": (nn.AvgPool2d, _AVERAGE_POOL),
    "adaptive_avg_pool1d": (nn.AdaptiveAvgPool1d, ("output_size",)),
    "adaptive_avg_pool2d": (nn.AdaptiveAvgPool2d, ("output_size",)),
}
_NAMES = {kind: name for name, (kind, _) in _FUNCTIONS.items()}
MODULES = (*_NAMES, nn.Linear, nn.Conv1d, nn.Conv2d, nn.Flatten, nn.Unflatten, nn.Identity)


def of_function(target: str | Callable[..., Any], args: Any, kwargs: Mapping[str, Any], y: Tensor) -> list[Layer]:
    """The layers for a call of a function or a tensor's method, which turned `args[0]` into `y`."""
    name = target if isinstance(target, str) else target.__name__
    x, *rest = args
    if isinstance(target, str) or target in (getattr(torch, name, None), getattr(functional, name, None)):
        if name in _RESHAPES:
            return [Reshape(tuple(y.shape[1:]))]
        if name in ("permute", "transpose"):
            # Axis i of the probe has size i + 2, so the result's shape tells the order.
            probe = getattr(torch.empty([*range(2, x.ndim + 2)]), name)(*rest, **kwargs)
            if probe.shape[0] == 2:
                return [Permute(tuple(size - 2 for size in probe.shape))]
        if name in _FUNCTIONS:
            kind, keys = _FUNCTIONS[name]
            settings = dict(zip(keys, rest, strict=False)) | {key: kwargs[key] for key in keys if key in kwargs}
            training = settings.pop("training", True)
            return of_module(kind(**settings).train(training), {}, x, y)
    raise Unbatchable(f"its forward uses {name}")


def of_module(module: Any, names: Mapping[int, str], x: Tensor, y: Tensor) -> list[Layer]:
    """The layers for a module that turned `x` into `y`. `names` holds each parameter's name, under its id."""
    kind = type(module)
    drops = kind in (nn.Dropout, nn.Dropout2d)
    if kind in (nn.Flatten, nn.Unflatten, nn.Identity) or (drops and not module.p):
        return [Reshape(tuple(y.shape[1:]))]
    if drops:
        # Torch draws in the order of memory, which for a mask over pixels is not known here.
        if module.p == 1 or x.ndim != (2 if kind is nn.Dropout else 4):
            raise Unbatchable(f"it has a {kind.__name__} layer on inputs of {x.ndim} axes, or that drops everything")
        return [Dropout(module.p, (x.shape[1], *[1] * (x.ndim - 2)), module.training)]
    if kind is nn.Linear and x.ndim > 1:
        linear = Linear(names[id(module.weight)], names.get(id(module.bias)))
        return [Reshape((x.shape[-1],)), linear, Reshape(tuple(y.shape[1:]))] if x.ndim > 2 else [linear]
    if kind.__name__.endswith(("1d", "2d")) and x.ndim == 2 + int(kind.__name__[-2]):
        layer = _image_layer(module, names, x, y)
        if x.ndim == 3:  # A series is an image of one line.
            return [Reshape((x.shape[1], 1, x.shape[2])), layer, Reshape(tuple(y.shape[1:]))]
        return [layer]
    if kind in (nn.Softmax, nn.LogSoftmax):
        if module.dim is not None and module.dim % x.ndim:
            return [Activation(_NAMES[kind], (module.dim % x.ndim + 1,))]
    elif kind in _NAMES and "pool" not in _NAMES[kind]:
        return [Activation(_NAMES[kind], tuple(getattr(module, key) for key in _FUNCTIONS[_NAMES[kind]][1]))]
    raise Unbatchable(f"it has a {kind.__name__} layer")


def _image_layer(module: Any, names: Mapping[int, str], x: Tensor, y: Tensor) -> Layer:
    def pair(value: Any, neutral: int = 1) -> Pair:
        values = [value] if isinstance(value, int) else list(value)
        return (neutral if x.ndim == 3 else values[0], values[-1])

    if isinstance(module, nn.AdaptiveAvgPool1d | nn.AdaptiveAvgPool2d):
        kernel, rests = zip(*map(divmod, x.shape[2:], y.shape[2:]), strict=True)
        if any(rests):
            raise Unbatchable("it has adaptive pooling with uneven windows")
        return AveragePool(pair(kernel), pair(kernel), (0, 0))
    kernel, stride = pair(module.kernel_size), pair(module.stride or module.kernel_size)
    if isinstance(module, nn.AvgPool1d | nn.AvgPool2d):
        settings = (module.ceil_mode, module.count_include_pad, getattr(module, "divisor_override", None))
        return AveragePool(kernel, stride, pair(module.padding, 0), *settings)
    dilation = pair(module.dilation)
    if isinstance(module, nn.MaxPool1d | nn.MaxPool2d):
        return MaxPool(kernel, stride, pair(module.padding, 0), dilation, module.ceil_mode)
    reach = [step * (size - 1) for step, size in zip(dilation, kernel, strict=True)]
    if module.padding_mode != "zeros" or (module.padding == "same" and any(side % 2 for side in reach)):
        raise Unbatchable("it has a convolution whose padding is uneven or not zeros")
    padding = {"same": [side // 2 for side in reach], "valid": 0}.get(module.padding, module.padding)
    weight, bias = names[id(module.weight)], names.get(id(module.bias))
    return Convolution(weight, bias, kernel, stride, pair(padding, 0), dilation, module.groups)
