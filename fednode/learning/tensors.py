"""From NumPy to torch, and what a module's tensors have in common."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fednode.wire.layout import Array, is_bfloat16


def as_tensor(array: Array) -> Tensor:
    """A tensor on the array's memory, which is only to be read. Torch has no read-only tensors, so those are copied."""
    if not (array.flags.writeable and array.flags.c_contiguous):
        array = array.copy()
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def first_names(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """For each name, the first name of the same tensor. They differ where tensors are tied."""
    firsts: dict[object, str] = {}

    def identity(tensor: Tensor) -> object:
        if nn.parameter.is_lazy(tensor) or not tensor.numel():
            return id(tensor)
        return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype

    return {name: firsts.setdefault(identity(tensor), name) for name, tensor in tensors.items()}


class Feeder:
    """Turns arrays into a module's inputs: on its device, and fractional ones in its dtype."""

    def __init__(self, module: nn.Module, device: torch.device | None = None) -> None:
        first = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), torch.empty(0))
        self.dtype, self.device = first.dtype, device or first.device

    def inputs(self, array: Array, copy: bool = True) -> Tensor:
        # A copy by default: a module may write to its input, and a kernel's rounding may depend on alignment.
        tensor = as_tensor(array)
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None, copy=copy)

    def targets(self, array: Array) -> Tensor:
        return as_tensor(array).to(self.device, copy=True)
