"""Time one workload in fednode over a private Mosquitto, with each node in a process of its own."""

import argparse
import json
import statistics
import tempfile
import time

import torch
from workloads import FASHION_MNIST_DIR

import fednode
from fednode.jobs import ScoreJob, TrainJob
from fednode.learning.workshop import LocalWorkshop
from fednode.schemas.config import Config
from fednode.supplied import Supplied


class Noise:
    """Does to ResNet-18 what the Flower app does: adds a little noise."""

    def __init__(self, node: str | None) -> None:
        torch.set_num_threads(1)

    def initial_weights(self) -> dict[str, torch.Tensor]:
        from torchvision.models import resnet18

        return resnet18(num_classes=10).state_dict()

    def fit(self, weights: dict, context: fednode.Context) -> fednode.Fit:
        for tensor in map(torch.from_numpy, weights.values()):
            if tensor.is_floating_point():
                tensor.add_(torch.randn_like(tensor), alpha=1e-3)
        return fednode.Fit(weights, 1)


TINY = {"data": {"source": "synthetic", "samples_per_node": 100}, "model": {"kind": "mlp", "hidden": [32]}}
WORKLOADS = {
    "wire": {"learner": Noise, "rounds": 6},
    "wire-none": {"learner": Noise, "rounds": 6, "codec": "none"},
    "mlp4": {
        "data": {"source": "fashion-mnist", "path": FASHION_MNIST_DIR, "samples_per_node": 600},
        "train": {"batch_size": 10},
        "rounds": 30,
    },
    "tiny4": TINY | {"rounds": 200},
}


def work_alone(settings: dict, cores: int = 2) -> float:
    """A round's training, shared between the cores, and then its scoring, with no protocol at all."""
    config = Config.model_validate(settings)
    engine = LocalWorkshop(config, Supplied(), None).engine(config, None, None)
    weights, seconds = engine.initial_weights(), []
    for round_ in range(1, 11):
        began = time.perf_counter()
        engine.train([TrainJob(node, round_, round_, weights, {}) for node in config.node_ids])
        trained = time.perf_counter()
        engine.score([ScoreJob(None, weights)])
        seconds.append((trained - began) / cores + time.perf_counter() - trained)
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    name = parser.parse_args().workload
    settings = {"nodes": 4} | WORKLOADS[name]
    with tempfile.TemporaryDirectory() as out:
        history = fednode.run(settings, out=out, processes=4).history
    assert all(row["aggregated"] == settings["nodes"] for row in history)
    line = {"round_s": statistics.median(row["seconds"] for row in history[1:])}
    print(json.dumps(line | ({"work_s": round(work_alone(settings), 4)} if name == "mlp4" else {})))


if __name__ == "__main__":
    main()
