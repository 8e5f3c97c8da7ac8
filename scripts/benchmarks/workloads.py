"""The workloads, data, evaluation and report line that every runner shares."""

from __future__ import annotations

import gzip
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

FASHION_MNIST_DIR = os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist")
SEED = 42
LEARNING_RATE = 0.05
EVAL_BATCH = 500
TINY_TEST_SAMPLES = 2000

Samples = tuple[Tensor, Tensor]


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    )


def tiny() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 3))


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip


class Recurrent(nn.Module):
    """Reads an image as a series of rows."""

    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(28, 64, batch_first=True), nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.gru(images[:, 0])[1][0])


def normalised() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.BatchNorm2d(16),
        nn.ReLU(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(576, 10),
    )  # fmt: skip


def dirichlet_rows(labels: Tensor, clients: int) -> list[Tensor]:
    """Each class is shared out by a Dirichlet(0.5) draw, so that sizes are uneven too."""
    generator = np.random.default_rng(SEED)
    owners = np.empty(len(labels), int)
    for label in labels.unique():
        rows = np.flatnonzero(labels == label)
        owners[rows] = generator.choice(clients, len(rows), p=generator.dirichlet([0.5] * clients))
    owners[:clients] = range(clients)  # Nobody is left with nothing.
    return [torch.from_numpy(np.flatnonzero(owners == client)) for client in range(clients)]


def fashion_mnist(count: int) -> tuple[Samples, Samples]:
    folder = Path(FASHION_MNIST_DIR)

    def read(name: str, header: int) -> Tensor:
        raw = gzip.decompress((folder / name).read_bytes())
        return torch.tensor(np.frombuffer(raw, np.uint8, offset=header))

    def split(prefix: str) -> Samples:
        images = read(f"{prefix}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
        return images.float().div_(255), read(f"{prefix}-labels-idx1-ubyte.gz", 8).long()

    x, y = split("train")  # The file is in random order, so equal slices are IID.
    return (x[:count], y[:count]), split("t10k")


def synthetic(count: int) -> tuple[Samples, Samples]:
    from sklearn.datasets import make_classification

    features, labels = make_classification(
        count + TINY_TEST_SAMPLES, n_features=16, n_informative=12, n_classes=3, random_state=SEED
    )
    x, y = torch.tensor(features, dtype=torch.float32), torch.tensor(labels)
    return (x[:count], y[:count]), (x[count:], y[count:])


@dataclass(frozen=True)
class Workload:
    model: Callable[[], nn.Module]
    source: Callable[[int], tuple[Samples, Samples]]
    clients: int
    samples: int
    per_round: int
    batch: int
    rounds: int
    epochs: int = 1
    ring: bool = False
    uneven: bool = False
    momentum: float = 0

    def load(self) -> tuple[list[Samples], Samples]:
        """Return each client's samples and the test set."""
        (x, y), test = self.source(self.clients * self.samples)
        if self.uneven:
            return [(x[rows], y[rows]) for rows in dirichlet_rows(y, self.clients)], test
        return list(zip(x.split(self.samples), y.split(self.samples), strict=True)), test

    def initial_model(self) -> nn.Module:
        torch.manual_seed(SEED)
        return self.model()

    def cohort(self, round_: int) -> list[int]:
        return random.Random(SEED + round_).sample(range(self.clients), self.per_round)


WORKLOADS = {
    "mlp100": Workload(mlp, fashion_mnist, clients=100, samples=600, per_round=10, batch=10, rounds=20),
    "tiny1000": Workload(tiny, synthetic, clients=1000, samples=100, per_round=100, batch=32, rounds=10),
    "cnn10": Workload(cnn, fashion_mnist, clients=10, samples=6000, per_round=10, batch=32, rounds=3),
    "ring16": Workload(
        tiny, synthetic, clients=16, samples=500, per_round=16, batch=32, rounds=30, epochs=3, ring=True
    ),
}
WORKLOADS |= {f"{name}-uneven": replace(workload, uneven=True, momentum=0.9) for name, workload in WORKLOADS.items()}
WORKLOADS |= {
    name: Workload(model, fashion_mnist, clients=100, samples=600, per_round=10, batch=32, rounds=8)
    for name, model in (("gru", Recurrent), ("batchnorm", normalised))
}
CENTRAL = [name for name, workload in WORKLOADS.items() if not workload.ring]


def shuffled(data: Samples) -> Samples:
    order = torch.randperm(len(data[1]))
    return data[0].index_select(0, order), data[1].index_select(0, order)


def batches(data: Samples, size: int) -> Iterator[Samples]:
    return zip(data[0].split(size), data[1].split(size), strict=True)


@torch.inference_mode()
def count_correct(model: nn.Module, data: Samples) -> int:
    return sum(int((model(x).argmax(1) == y).sum()) for x, y in batches(data, EVAL_BATCH))


def process_age() -> float:
    """Seconds since this process started, imports included (Linux only)."""
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def report(runner: str, workload: str, round_ends: list[float], accuracy: float) -> None:
    """Print the result. Gaps between the ends of rounds leave round 1 out."""
    line = {
        "runner": runner,
        "workload": workload,
        "wall_s": round(process_age(), 2),
        "round_s": round(statistics.median(b - a for a, b in pairwise(round_ends)), 4),
        "accuracy": round(accuracy, 4),
        "rounds": len(round_ends),
        "python": sys.version.split()[0],
        "torch": torch.__version__,
    }
    print(json.dumps(line), flush=True)
