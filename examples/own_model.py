"""Your own module on your own tensors. Change `simulate` to `run`, and it goes through a real broker."""

import torch
from torch import nn

import fednode


def build() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))


x = torch.randn(2000, 8, generator=torch.Generator().manual_seed(0))
y = (x[:, 0] * x[:, 1] > 0).long()
result = fednode.simulate(model=build, data=(x, y), nodes=4, rounds=20, train={"lr": 0.1, "momentum": 0.9})
print(f"accuracy {result.summary.accuracy:.3f}")
