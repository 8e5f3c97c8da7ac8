"""Time pfl-research's FederatedAveraging, in one process or several (gloo on loopback)."""

from __future__ import annotations

import argparse
import os
import socket
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from workloads import CENTRAL, EVAL_BATCH, LEARNING_RATE, SEED, WORKLOADS, Samples, Workload, report, shuffled


def simulate(workload: Workload, clients: list[Samples], test: Samples) -> tuple[list[float], float]:
    # pfl joins its process group on import, so it is imported after the fork.
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.central_evaluation import CentralEvaluationCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    class Classifier(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = workload.initial_model()

        def loss(self, x: Tensor, y: Tensor) -> Tensor:
            return cross_entropy(self.net(x), y)

        @torch.inference_mode()
        def metrics(self, x: Tensor, y: Tensor) -> dict[str, Weighted]:
            return {"accuracy": Weighted(int((self.net(x).argmax(1) == y).sum()), len(y))}

    round_ends: list[float] = []
    accuracies: list[float] = []

    class TimedEvaluation(CentralEvaluationCallback):
        def after_central_iteration(self, *args: Any, **kwargs: Any) -> tuple[bool, Metrics]:
            stop, metrics = super().after_central_iteration(*args, **kwargs)
            accuracies.extend(value.overall_value for name, value in metrics if "accuracy" in str(name))
            round_ends.append(time.perf_counter())
            return stop, metrics

    np.random.seed(SEED)
    module = Classifier()
    schedule = (client for round_ in range(workload.rounds) for client in workload.cohort(round_))
    users = FederatedDataset(lambda client: Dataset(shuffled(clients[client])), lambda: next(schedule))
    eval_params = NNEvalHyperParams(local_batch_size=EVAL_BATCH)
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=workload.rounds,
            evaluation_frequency=workload.rounds + 1,  # Per-client evaluation; round 1 always has it.
            train_cohort_size=workload.per_round,
            val_cohort_size=None,
        ),
        SimulatedBackend(users, users, postprocessors=[WeightByDatapoints()]),
        PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_num_epochs=workload.epochs, local_learning_rate=LEARNING_RATE, local_batch_size=workload.batch
        ),
        eval_params,
        callbacks=[TimedEvaluation(Dataset(test), eval_params)],
        send_metrics_to_platform=False,
    )
    return round_ends, accuracies[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=CENTRAL)
    parser.add_argument("--workers", type=int, choices=(1, 2), default=2)
    args = parser.parse_args()
    torch.set_num_threads(1)
    workload = WORKLOADS[args.workload]
    clients, test = workload.load()
    rank = child = 0
    if args.workers == 2:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        child = os.fork()  # Cheaper than torchrun: torch and the data load once.
        rank = 0 if child else 1
        os.environ.update(
            PFL_WORKER_ADDRESSES=f"{address},{address}", PFL_WORKER_RANK=str(rank), GLOO_SOCKET_IFNAME="lo"
        )
    round_ends, accuracy = simulate(workload, clients, test)
    if args.workers == 2:
        torch.distributed.destroy_process_group()
    if rank == 1:
        os._exit(0)
    if child:
        os.waitpid(child, 0)
    report(f"pfl-{args.workers}", args.workload, round_ends, accuracy)


if __name__ == "__main__":
    main()
