"""Layers that run for several nodes at once, each with its own backward pass.

Activations are shaped (nodes, rows, ...) and weights (nodes, ...). A backward pass takes the gradient of the layer's
output, updates the layer's weights, and returns the gradient of its input if that is wanted.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from fednode.learning.optimizers import Optimizer

aten = torch.ops.aten
Backward = Callable[[Tensor, bool], Tensor]
Pair = tuple[int, int]

# On AMD processors oneDNN multiplies twice as fast as MKL, but each call costs more. Not every build of torch has it.
_ONEDNN = getattr(getattr(torch.ops.mkldnn, "_linear_pointwise", None), "default", None)
_ONEDNN_FROM = 1_200_000
_NARROW = 16
"""Convolutions with fewer input channels are much faster in groups than alone."""


@dataclass
class Stack:
    """The tensors of several nodes by name, and the optimizers of those that train."""

    nodes: int
    tensors: dict[str, Tensor]
    optimizers: Mapping[str, Optimizer] = field(default_factory=dict)
    generators: Sequence[torch.Generator] = ()
    counts: Sequence[int] = ()
    """How many of each node's rows are real in this step."""

    def keep(self, count: int) -> None:
        self.nodes = count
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
            if self.bias and self.bias in stack.optimizers:
                stack.optimizers[self.bias].step(gradient.sum(1))
            return below

        y = _product(x, weight)
        return y if bias is None else y.add_(bias.unsqueeze(1)), backward


def _product(x: Tensor, weight: Tensor) -> Tensor:
    """Each node's rows through its matrix."""
    nodes, rows, inputs = x.shape
    if nodes > 1 and not weight.stride(0):  # They all have the same one.
        return _product(x.reshape(1, -1, inputs), weight[:1]).view(nodes, rows, -1)
    if _ONEDNN and rows * inputs * weight.shape[1] >= _ONEDNN_FROM and x.is_cpu and x.dtype == torch.float32:
        products = [_ONEDNN(x[node], weight[node], None, "none", [], "") for node in range(nodes)]
        return torch.stack(products) if nodes > 1 else products[0].unsqueeze(0)
    return torch.bmm(x, weight.mT)


def _side_by_side(x: Tensor) -> Tensor:
    """One batch of images that has every node's channels, stored channels-last. Between image layers it is a view."""
    return x.permute(1, 3, 4, 0, 2).contiguous().flatten(3).permute(0, 3, 1, 2)


def _by_node(images: Tensor, nodes: int) -> Tensor:
    return torch.unflatten(images, 1, (nodes, -1)).transpose(0, 1)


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
        before, stacked = x.shape, stack.tensors[self.weight]
        if before[0] == 1 and before[1] % 2 == 0 and before[2] < _NARROW:
            x = x.reshape(2, -1, *before[2:])  # A lone node's batch goes in halves, until the next Reshape.
        parts, images = x.shape[0], _side_by_side(x)
        weight = stacked.expand(parts, *stacked.shape[1:]).reshape(-1, stacked.shape[2], *self.kernel)
        bias = stack.tensors[self.bias].expand(parts, -1).flatten() if self.bias else None
        geometry = (self.stride, self.padding, self.dilation, False, (0, 0), self.groups * parts)

        def backward(gradient: Tensor, wanted: bool) -> Tensor:
            needs = (wanted, self.weight in stack.optimizers, self.bias in stack.optimizers)
            below, *gradients = aten.convolution_backward.default(
                _side_by_side(gradient), images, weight, weight.shape[:1], *geometry, needs
            )
            for name, found in zip((self.weight, self.bias), gradients, strict=True):
                if name and name in stack.optimizers:
                    by_part = found.reshape(parts, *stack.tensors[name].shape[1:])
                    stack.optimizers[name].step(by_part if parts == stack.nodes else by_part.sum(0, keepdim=True))
            return _by_node(below, parts).reshape(before) if wanted else gradient

        return _by_node(torch.convolution(images, weight, bias, *geometry), parts), backward


@dataclass(frozen=True)
class MaxPool:
    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    ceil_mode: bool

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        if not stack.optimizers and self == _HALVING and not (x.shape[3] % 2 or x.shape[4] % 2):
            lines = torch.maximum(x[..., ::2, :], x[..., 1::2, :])  # Scoring needs no indices, which are the dear part.
            return torch.maximum(lines[..., ::2], lines[..., 1::2]), lambda gradient, _: gradient
        nodes, images = x.shape[0], _side_by_side(x)
        geometry = (self.kernel, self.stride, self.padding, self.dilation, self.ceil_mode)
        y, indices = aten.max_pool2d_with_indices.default(images, *geometry)

        def backward(gradient: Tensor, _wanted: bool) -> Tensor:
            below = aten.max_pool2d_with_indices_backward.default(_side_by_side(gradient), images, *geometry, indices)
            return _by_node(below, nodes)

        return _by_node(y, nodes), backward


_HALVING = MaxPool((2, 2), (2, 2), (0, 0), (1, 1), False)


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
        return x.reshape(stack.nodes, -1, *self.shape), lambda gradient, _: gradient.reshape(before)


@dataclass(frozen=True)
class Permute:
    order: tuple[int, ...]
    """Of the axes of a batch, whose rows stay first."""

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        order = [0, *(axis + 1 for axis in self.order)]
        return x.permute(order), lambda gradient, _: gradient.permute([*map(order.index, range(len(order)))])


@dataclass(frozen=True)
class Dropout:
    """Each node's generator makes the draws that torch's own would, were the node training alone."""

    chance: float
    shape: tuple[int, ...]
    """Of one row's mask."""
    active: bool = field(compare=False)
    """Whether it was on when the module was traced."""

    def __call__(self, x: Tensor, stack: Stack) -> tuple[Tensor, Backward]:
        if not stack.optimizers:
            return x, lambda gradient, _: gradient
        masks = x.new_zeros(stack.nodes, max(stack.counts), *self.shape)
        for mask, count, generator in zip(masks, stack.counts, stack.generators, strict=False):
            mask[:count].bernoulli_(1 - self.chance, generator=generator)
        masks = masks.div_(1 - self.chance).view(*x.shape[:2], *self.shape)
        return x * masks, lambda gradient, _: gradient * masks


def _through_relu(gradient: Tensor, _x: Tensor, y: Tensor) -> Any:
    return aten.threshold_backward.default(gradient, y, 0)


# For each activation: the function, and its input's gradient from (output's gradient, input, output, settings).
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    "relu": (torch.relu, _through_relu),
    "relu_": (torch.relu_, _through_relu),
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
