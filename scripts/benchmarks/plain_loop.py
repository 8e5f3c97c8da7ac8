"""The hand-written baseline: nn.Module and SGD, one client after another in each worker."""

from __future__ import annotations

import argparse
import multiprocessing
import time

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from workloads import LEARNING_RATE, SEED, WORKLOADS, Samples, Workload, batches, count_correct, report, shuffled

FORK = multiprocessing.get_context("fork")


class Simulation:
    """Built once and then forked. Workers meet in shared memory twice a round."""

    def __init__(self, workload: Workload, workers: int, channels_last: bool) -> None:
        self.workload, self.workers = workload, workers
        self.clients, self.test = workload.load()
        self.model = workload.initial_model()
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
        parameters = list(self.model.parameters())
        # Parameters are views of one vector, so loading or saving a model is a single copy.
        sizes = [parameter.numel() for parameter in parameters]
        self.weights = torch.empty(sum(sizes))
        for parameter, part in zip(parameters, self.weights.split(sizes), strict=True):
            parameter.data = part.as_strided(parameter.shape, parameter.stride()).copy_(parameter.data)
        self.optimizer = torch.optim.SGD(parameters, lr=LEARNING_RATE, momentum=workload.momentum)
        rows = workload.clients if workload.ring else workers
        self.outbox = torch.zeros(rows, len(self.weights)).share_memory_()
        self.correct = torch.zeros(workers, dtype=torch.int64).share_memory_()
        self.barrier = FORK.Barrier(workers, timeout=120)

    def train(self, start: Tensor, data: Samples) -> None:
        self.weights.copy_(start)
        if not self.model.training:
            self.model.train()
        self.optimizer.state.clear()
        for _ in range(self.workload.epochs):
            for x, y in batches(shuffled(data), self.workload.batch):
                self.optimizer.zero_grad()
                cross_entropy(self.model(x), y).backward()
                self.optimizer.step()

    def central_round(self, rank: int, round_: int, state: Tensor) -> Tensor:
        cohort = [self.clients[client] for client in self.workload.cohort(round_)]
        total = sum(len(y) for _, y in cohort)
        partial_mean = self.outbox[rank].zero_()
        for data in cohort[rank :: self.workers]:
            self.train(state, data)
            partial_mean.add_(self.weights, alpha=len(data[1]) / total)
        self.barrier.wait()
        state = self.outbox.sum(0)
        self.weights.copy_(state)
        x, y = (tensor.chunk(self.workers)[rank] for tensor in self.test)
        self.correct[rank] = count_correct(self.model.eval(), (x, y))
        return state

    def ring_round(self, rank: int, round_: int, state: Tensor) -> Tensor:
        nodes = range(rank, self.workload.clients, self.workers)
        for node in nodes:
            self.train(state[node], self.clients[node])
            self.outbox[node] = self.weights
        self.barrier.wait()
        state = (self.outbox.roll(1, 0) + self.outbox + self.outbox.roll(-1, 0)) / 3
        correct = 0
        for node in nodes:
            self.weights.copy_(state[node])
            correct += count_correct(self.model.eval(), self.test)
        self.correct[rank] = correct
        return state

    def run(self, rank: int) -> tuple[list[float], float]:
        torch.manual_seed(SEED + rank)
        state, step, models = self.weights.clone(), self.central_round, 1
        if self.workload.ring:
            step, models = self.ring_round, self.workload.clients
            state = state.repeat(models, 1)
        round_ends = []
        for round_ in range(self.workload.rounds):
            state = step(rank, round_, state)
            self.barrier.wait()
            round_ends.append(time.perf_counter())
        return round_ends, int(self.correct.sum()) / (models * len(self.test[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--channels-last", action="store_true", help="NHWC layout for convolutions")
    args = parser.parse_args()
    torch.set_num_threads(1)
    simulation = Simulation(WORKLOADS[args.workload], args.workers, args.channels_last)
    others = [FORK.Process(target=simulation.run, args=(rank,), daemon=True) for rank in range(1, args.workers)]
    for process in others:
        process.start()
    round_ends, accuracy = simulation.run(0)
    for process in others:
        process.join()
    layout = "-channels-last" if args.channels_last else ""
    report(f"plain-{args.workers}{layout}", args.workload, round_ends, accuracy)


if __name__ == "__main__":
    main()
