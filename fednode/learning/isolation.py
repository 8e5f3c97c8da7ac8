"""Gives a piece of work its own generators, threads and grad mode, and the caller's back afterwards."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fednode.errors import UsageError

CPU = torch.device("cpu")


def find_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type != "cpu":
        count = torch.get_device_module(device).device_count()
        if (device.index or 0) >= count:
            found = f"only {count}" if count else "no"
            raise UsageError(f"device: PyTorch finds {found} {device.type} device(s) here, so set device: cpu")
    return device


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if before == count:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def isolated(threads: int = 1, device: torch.device = CPU) -> Iterator[None]:
    """Inside, `seed_generators` may be called and gradients are on."""
    python, numpy = random.getstate(), np.random.get_state()
    accelerators = [] if device.type == "cpu" else [device]
    generators = torch.random.fork_rng(accelerators, device_type=device.type)
    try:
        with generators, torch_threads(threads), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def seed_generators(seed: int, device: torch.device = CPU) -> None:
    """Seeds every global generator that a user's model or Dataset may draw on."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
