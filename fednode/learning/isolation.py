"""Gives a piece of work its own generators, threads and grad mode, and the caller's back afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from fednode.errors import UsageError
from fednode.reseeding import borrowed_globals, seed_globals
from fednode.wording import counted

CPU = torch.device("cpu")


def find_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type != "cpu":
        count = torch.get_device_module(device).device_count()
        if (device.index or 0) >= count:
            raise UsageError(
                f"device: PyTorch finds {counted(count, f'{device.type} device')} here, so set device: cpu"
            )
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
    accelerator = nullcontext() if device.type == "cpu" else torch.random.fork_rng([device], device_type=device.type)
    with borrowed_globals(), accelerator, torch_threads(threads), torch.inference_mode(False), torch.enable_grad():
        yield


def seed_generators(seed: int, device: torch.device = CPU) -> None:
    """Seeds every global generator that a user's model or Dataset may draw on."""
    seed_globals(seed)
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
