"""The models and data of the timing study. The benchmarks, which the engines were tuned on, use none of them."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

import fednode
from fednode.wire.layout import Array


def table(rows: int) -> pd.DataFrame:
    """20 measurements, a category, and one of 5 faults."""
    random = np.random.default_rng(1)
    x = random.normal(size=(rows, 20)).round(3)
    frame = pd.DataFrame(x, columns=[f"sensor {number}" for number in range(20)])
    frame["line"] = random.choice(["north", "south", "east"], rows)
    frame["label"] = np.array(["none", "heat", "wear", "leak", "jam"])[(x[:, :5] * x[:, 5:10]).argmax(1)]
    return frame


def series(rows: int) -> tuple[Tensor, Tensor]:
    x = torch.randn(rows, 3, 64, generator=torch.Generator().manual_seed(1))
    return x, x.mean(2).argmax(1)


class Series(torch.utils.data.Dataset):
    def __init__(self, rows: int) -> None:
        self.x, self.y = series(rows)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return self.x[row], self.y[row]


def with_dropout() -> nn.Module:
    return nn.Sequential(nn.Linear(23, 96), nn.ReLU(), nn.Dropout(0.2), nn.Linear(96, 48), nn.ReLU(), nn.Linear(48, 5))


class Convolving(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.head = nn.Conv1d(3, 12, 5), nn.Conv1d(12, 12, 3), nn.Linear(12 * 14, 3)

    def forward(self, x: Tensor) -> Tensor:
        for layer in (self.first, self.second):
            x = functional.max_pool1d(functional.elu(layer(x)), 2)
        return self.head(x.flatten(1))


class Ridge:
    """A NumPy learner."""

    def __init__(self, node: str | None) -> None:
        self.x = np.random.default_rng(int(node or 0)).normal(size=(200, 30))

    def initial_weights(self) -> dict[str, Array]:
        return {"w": np.zeros(30)}

    def fit(self, weights: dict[str, Array], context: fednode.Context) -> fednode.Fit:
        w = weights["w"]
        for x in np.split(self.x, 10):
            w -= 0.01 * (x.T @ (x @ w - x[:, 0]) / len(x) + 0.1 * w)
        return fednode.Fit({"w": w}, len(self.x))


def write_table(folder: Path, rows: int) -> Path:
    table(rows).to_csv(folder / "table.csv", index=False)
    return folder / "table.csv"
