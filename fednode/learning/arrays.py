"""Tensors of any framework as NumPy arrays, without importing the framework."""

import sys
from typing import Any

import numpy as np

from fednode.wire.layout import Array, dtype_named


def as_array(value: Any) -> Array:
    """Shares the value's memory where it can, so that tied tensors stay tied."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return np.asarray(value)
    tensor = value.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        values: Array = np.asarray(tensor.view(torch.int16)).view(dtype_named("bfloat16"))
        return values
    return np.asarray(tensor.resolve_conj())
