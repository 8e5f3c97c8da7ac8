"""Spreads a call's jobs over the cores, where that is worth its cost. Sizes decide, never timings."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Protocol, TypeVar

import numpy as np
import torch

from fednode.jobs import Failure, ScoreJob, Trained, TrainJob
from fednode.learning.scoring import Tally
from fednode.learning.setup import Portion, Setup
from fednode.learning.sharing import LOCAL_KEY
from fednode.learning.workers import Workers
from fednode.wire.layout import Array

Job = TypeVar("Job", TrainJob, ScoreJob)

_WORTH_MICROSECONDS = 5000
_SHARE_BYTES = 64 * 2**20
"""Bounds the weights in one message to or from a worker."""


class Runner(Protocol):
    """Trains and scores in this process. Each node that it is asked about has rows."""

    chunk: int
    """How many rows it scores at a time."""

    def saving(self, rows: Array, training: bool) -> Array:
        """Roughly the microseconds that a worker takes off this process, for jobs of so many rows."""

    def survives_fork(self) -> bool:
        """Whether it can work in this forked process."""

    def train(self, jobs: Sequence[TrainJob]) -> list[Trained | Failure]: ...

    def score(self, portions: Sequence[Portion]) -> list[list[Tally] | Failure]: ...


class Spread:
    def __init__(self, setup: Setup, runner: Runner, cores: int) -> None:
        self._setup, self._runner, self.cores = setup, runner, cores
        self._workers = Workers(partial(_in_worker, runner, setup.config.train.threads), cores)

    def train(self, jobs: Sequence[TrainJob]) -> list[Trained | Failure]:
        rows = self._setup.batch_order.workloads(
            np.array([len(self._setup.data.rows[job.node]) for job in jobs], np.int64)
        )
        if self._worth_it(rows, training=True) and (found := self._share("train", [*map(_light, jobs)], rows)):
            for job, result in zip(jobs, found, strict=True):
                if isinstance(result, Trained):
                    result.state = {**job.state, **result.state} if result.state else job.state
            return found
        return self._runner.train(jobs)

    def score(self, jobs: Sequence[ScoreJob], sizes: Sequence[int]) -> list[list[Tally] | Failure]:
        """The tallies of each job, which has so many rows to be scored on."""
        chunk = self._runner.chunk
        whole = [Portion(job, range(0, size, chunk)) for job, size in zip(jobs, sizes, strict=True)]
        cuts = self.cores if len(jobs) < 4 * self.cores else 1
        owners, portions, rows = [], [], []
        for at, portion in enumerate(whole):
            job, length = _light(portion.job), -(-len(portion.starts) // cuts)
            for first in range(0, len(portion.starts), length):
                starts = portion.starts[first : first + length]
                owners.append(at)
                portions.append(Portion(job, starts))
                rows.append(min(starts[-1] + chunk, sizes[at]) - starts[0])
        counts = np.array(rows)
        if not (self._worth_it(counts, training=False) and (found := self._share("score", portions, counts))):
            return self._runner.score(whole)
        joined: list[list[Tally] | Failure] = [[] for _ in jobs]
        for at, result in zip(owners, found, strict=True):
            if isinstance(before := joined[at], list):
                joined[at] = before + result if isinstance(result, list) else result
        return joined

    def close(self) -> None:
        self._workers.close()

    def _worth_it(self, rows: Array, training: bool) -> bool:
        return min(self.cores, len(rows)) > 1 and self._runner.saving(rows, training).sum() > _WORTH_MICROSECONDS

    def _share(self, method: str, items: Sequence[Any], rows: Array) -> list[Any] | None:
        """The runner's result for each item, or None if workers turn out to be of no use."""
        waves = 1 + len(items) * self._setup.sharing.layout.nbytes // (self.cores * _SHARE_BYTES)
        shares = _deal(rows.tolist(), min(len(items), self.cores * waves))
        answers = self._workers.map([(method, [items[at] for at in share]) for share in shares])
        if None in answers:
            self.close()
            self.cores = 1
            return None
        found = dict(zip(chain(*shares), chain(*answers), strict=True))
        return [found[at] for at in range(len(items))]


def _light(job: Job) -> Job:
    """The job without the state that only its algorithm reads."""
    if job.state.keys() <= {LOCAL_KEY}:
        return job
    return replace(job, state={LOCAL_KEY: job.state[LOCAL_KEY]} if LOCAL_KEY in job.state else {})


def _deal(costs: Sequence[int], count: int) -> list[list[int]]:
    """Indices in shares of about equal cost: each, dearest first, goes to the share that has least."""
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, share) for share in range(count)]
    for at in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        load, share = loads[0]
        shares[share].append(at)
        heapq.heapreplace(loads, (load + costs[at], share))
    return shares


def _in_worker(runner: Runner, threads: int, method: str, items: Sequence[Any]) -> Any:
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)  # For good, since each change empties oneDNN's caches.
    return getattr(runner, method)(items) if runner.survives_fork() else None
