"""Models, data access and the training loop. Nothing here knows about Flower."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


def build_model(name: str) -> nn.Module:
    if name == "2nn":
        return nn.Sequential(
            nn.Flatten(),
            nn.Linear(784, 200), nn.ReLU(),
            nn.Linear(200, 200), nn.ReLU(),
            nn.Linear(200, 10),
        )  # fmt: skip
    if name == "tiny":
        return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 3))
    if name == "lenet":
        return nn.Sequential(
            nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
            nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(400, 120), nn.ReLU(),
            nn.Linear(120, 84), nn.ReLU(),
            nn.Linear(84, 10),
        )  # fmt: skip
    if name == "resnet18":
        from torchvision.models import resnet18  # slow import, server only

        model: nn.Module = resnet18(num_classes=10)
        return model
    raise ValueError(f"unknown model {name!r}")


@cache
def load_rows(folder: str, split: str, start: int = 0, stop: int | None = None) -> tuple[Tensor, Tensor]:
    """Return rows start:stop as tensors, kept for the life of the process."""
    x, y = (torch.tensor(np.load(Path(folder, f"{split}_{part}.npy"), mmap_mode="r")[start:stop]) for part in "xy")
    return (x / 255 if x.dtype == torch.uint8 else x), y.long()


def train_epoch(model: nn.Module, x: Tensor, y: Tensor, batch: int, lr: float, seed: int) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(seed))
    for xb, yb in zip(x[order].split(batch), y[order].split(batch), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(xb), yb).backward()
        optimizer.step()


@torch.inference_mode()
def accuracy(model: nn.Module, x: Tensor, y: Tensor) -> float:
    predicted = torch.cat([model(xb).argmax(1) for xb in x.split(500)])
    return int((predicted == y).sum()) / len(y)
