"""Layers that run for several nodes at once, each with its own backward pass.

Activations are shaped (nodes, rows, ...) and weights (nodes, ...). A backward pass takes the gradient of the layer's
output, updates the layer's weights, and returns the gradient of its input if that is wanted.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from fednode.learning.optimizers import Optimizer

aten = torch.ops.aten
Backward = Callable[[Tensor, bool], Tensor]
Pair = tuple[int, int]

_ONEDNN_FROM = 4_000_000
"""Multiplications from which oneDNN repays its copies. On AMD processors it is twice as fast as MKL."""


@dataclass
class Stack:
    """The tensors of several nodes by name, and the optimizers of those that train."""

    tensors: dict[str, Tensor]
    optimizers: Mapping[str, Optimizer] = field(default_factory=dict)

    def keep(self, count: int) -> None:
        self.tensors = {name: tensor[:count] for name, tensor in self.tensors.items()}
        for optimizer in self.optimizers.values():
            optimizer.keep(count)


class Layer(Protocol):
    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]: ...


@dataclass(frozen=True)
class Linear:
    weight: str
    bias: str | None

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        weight = stack.tensors[self.weight]
        bias = stack.tensors[self.bias] if self.bias else None

        def backward(gradient: Tensor, wanted: bool) -> Tensor:
            below = torch.bmm(gradient, weight) if wanted else gradient
            if self.weight in stack.optimizers:
                stack.optimizers[self.weight].step_by_product(gradient.mT, x)
            if self.bias in stack.optimizers:
                stack.optimizers[self.bias].step(gradient.sum(1))
            return below

        if weight.shape[0] == 1 or not weight.stride(0):
            y = _product(x, weight[0])
        else:
            y = torch.bmm(x, weight.mT)
        return y if bias is None else y.add_(bias.unsqueeze(1)), backward


def _product(x: Tensor, weight: Tensor) -> Tensor:
    """All rows of all nodes through one matrix."""
    large = x.numel() * weight.shape[0] >= _ONEDNN_FROM and x.shape[0] * x.shape[1] >= 64
    if large and x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return functional.linear(x.flatten(0, 1).to_mkldnn(), weight).to_dense().unflatten(0, x.shape[:2])  # type: ignore[no-any-return]
    return functional.linear(x, weight)


def _side_by_side(x: Tensor) -> Tensor:
    """One batch of images that has every node's channels, stored channels-last. Between image layers it is a view."""
    return x.permute(1, 3, 4, 0, 2).contiguous().flatten(3).permute(0, 3, 1, 2)


def _by_node(images: Tensor, nodes: int) -> Tensor:
    return images.unflatten(1, (nodes, -1)).transpose(0, 1)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Convolution:
    """Each node is a group of one grouped convolution."""

    weight: str
    bias: str | None
    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        nodes, images, stacked = x.shape[0], _side_by_side(x), stack.tensors[self.weight]
        weight = stacked.reshape(-1, stacked.shape[2], *self.kernel)
        bias = stack.tensors[self.bias].flatten() if self.bias else None
        geometry = (self.stride, self.padding, self.dilation, False, (0, 0), self.groups * nodes)

        def backward(gradient: Tensor, wanted: bool) -> Tensor:
            needs = (wanted, self.weight in stack.optimizers, self.bias in stack.optimizers)
            below, of_weight, of_bias = aten.convolution_backward.default(
                _side_by_side(gradient), images, weight, weight.shape[:1], *geometry, needs
            )
            if self.weight in stack.optimizers:
                stack.optimizers[self.weight].step(of_weight.reshape(stacked.shape))
            if self.bias in stack.optimizers:
                stack.optimizers[self.bias].step(of_bias.view(nodes, -1))
            return _by_node(below, nodes) if wanted else gradient

        return _by_node(torch.convolution(images, weight, bias, *geometry), nodes), backward


@dataclass(frozen=True)
class MaxPool:
    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    ceil_mode: bool

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        nodes, images = x.shape[0], _side_by_side(x)
        geometry = (self.kernel, self.stride, self.padding, self.dilation, self.ceil_mode)
        y, indices = aten.max_pool2d_with_indices.default(images, *geometry)

        def backward(gradient: Tensor, _wanted: bool) -> Tensor:
            below = aten.max_pool2d_with_indices_backward.default(_side_by_side(gradient), images, *geometry, indices)
            return _by_node(below, nodes)

        return _by_node(y, nodes), backward


@dataclass(frozen=True)
class AveragePool:
    kernel: Pair
    stride: Pair
    padding: Pair
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        nodes, images, geometry = x.shape[0], _side_by_side(x), tuple(vars(self).values())

        def backward(gradient: Tensor, _wanted: bool) -> Tensor:
            return _by_node(aten.avg_pool2d_backward.default(_side_by_side(gradient), images, *geometry), nodes)

        return _by_node(aten.avg_pool2d.default(images, *geometry), nodes), backward


@dataclass(frozen=True)
class Reshape:
    shape: tuple[int, ...]
    """Of one row. The number of rows follows, so positions can be folded into them for a Linear layer."""

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        before = x.shape
        return x.reshape(before[0], -1, *self.shape), lambda gradient, _: gradient.reshape(before)


@dataclass(frozen=True)
class Permute:
    order: tuple[int, ...]
    """Of the axes of a batch, whose rows stay first."""

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        order = [0, *(axis + 1 for axis in self.order)]
        return x.permute(order), lambda gradient, _: gradient.permute([*map(order.index, range(len(order)))])


# For each activation: the function, and its input's gradient from (output's gradient, input, output, settings).
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    "relu": (torch.relu, lambda g, x, y: aten.threshold_backward.default(g, y, 0)),
    "tanh": (torch.tanh, lambda g, x, y: aten.tanh_backward.default(g, y)),
    "sigmoid": (torch.sigmoid, lambda g, x, y: aten.sigmoid_backward.default(g, y)),
    "silu": (functional.silu, lambda g, x, y: aten.silu_backward.default(g, x)),
    "leaky_relu": (functional.leaky_relu, lambda g, x, y, slope: aten.leaky_relu_backward.default(g, x, slope, False)),
    "elu": (functional.elu, lambda g, x, y, alpha: aten.elu_backward.default(g, alpha, 1, 1, False, x)),
    "gelu": (
        lambda x, how: functional.gelu(x, approximate=how),
        lambda g, x, y, how: aten.gelu_backward.default(g.contiguous(), x.contiguous(), approximate=how),
    ),
    "softmax": (torch.softmax, lambda g, x, y, axis: y * (g - (g * y).sum(axis, keepdim=True))),
    "log_softmax": (torch.log_softmax, lambda g, x, y, axis: g - y.exp() * g.sum(axis, keepdim=True)),
}


@dataclass(frozen=True)
class Activation:
    name: str
    settings: tuple[Any, ...] = ()

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        function, derivative = _ACTIVATIONS[self.name]
        y = function(x, *self.settings)
        return y, lambda gradient, _: derivative(gradient, x, y, *self.settings)
