from torch import nn


def build() -> nn.Module:
    """Three columns in, and a score for each of three classes out."""
    return nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 3))
