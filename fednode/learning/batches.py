"""Which rows make up each step of a job. Both engines follow it, for one job or for many at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fednode.jobs import TrainJob
from fednode.schemas.training import Train
from fednode.seeds import derive
from fednode.wire.layout import Array

_WINDOW_ROWS = 2**20


def mix(seeds: Array, counters: Array) -> Array:
    """The SplitMix64 outputs at these places in these seeds' streams. It stands in for a generator for each job."""
    bits = seeds + (counters.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = bits ^ (bits >> np.uint64(31))
    return mixed


def _shuffles(seeds: Array, sizes: Array) -> tuple[Array, Array]:
    """A permutation of each size, end to end, and where each starts."""
    starts = np.cumsum(sizes) - sizes
    offsets = np.repeat(starts, sizes)
    keys = (np.arange(len(offsets)) - offsets).astype(np.uint32)
    # Each operation is one-to-one on 32 bits, so no two rows tie and any sort gives the same order.
    for half in (seeds, seeds >> np.uint64(32)):
        keys ^= np.repeat(half.astype(np.uint32), sizes)
        for factor in (0x85EBCA6B, 0xC2B2AE35):
            keys *= np.uint32(factor)
            keys ^= keys >> np.uint32(15)
    return np.argsort(offsets << 32 | keys) - offsets, starts


@dataclass(frozen=True)
class Window:
    """A run of steps, for each of several jobs."""

    first: int
    rows: Array
    """Shaped (steps, jobs, width). A short batch repeats its last row to fill the width."""
    counts: Array
    """Shaped (steps, jobs): how many rows are real. Zero once a job has finished."""


@dataclass(frozen=True)
class BatchOrder:
    train: Train
    seed: int
    avoid_single: bool = False
    """Whether a last batch of one row joins the batch before it, as BatchNorm needs."""

    def per_epoch(self, sizes: Array) -> Array:
        full, rest = np.divmod(sizes, self.train.batch_size)
        batches: Array = full + (rest > (self.avoid_single & (full > 0)))
        return batches

    def steps(self, sizes: Array) -> Array:
        if self.train.steps is not None:
            return np.where(sizes > 0, self.train.steps, 0)
        return self.per_epoch(sizes) * (self.train.epochs or 1)

    def workloads(self, sizes: Array) -> Array:
        """The rows that each job passes through the model. Under `steps` it is the mean over rounds."""
        if self.train.steps is None:
            return sizes * (self.train.epochs or 1)
        rows: Array = sizes * self.train.steps // np.maximum(self.per_epoch(sizes), 1)
        return rows

    def windows(self, jobs: Sequence[TrainJob], rows: Sequence[Array]) -> Iterator[Window]:
        """The steps of these jobs, whose nodes hold these rows. Each node must hold at least one."""
        sizes = np.array([len(own) for own in rows])
        per_epoch, steps, batch = self.per_epoch(sizes), self.steps(sizes), self.train.batch_size
        if self.train.steps is None:
            seeds, origins = np.array([job.seed for job in jobs], np.uint64), np.zeros(len(jobs), np.int64)
        else:
            seeds = np.array([derive(self.seed, "order", job.node) for job in jobs], np.uint64)
            origins = np.array([job.round - 1 for job in jobs]) * self.train.steps
        pooled, pool_starts = np.concatenate(rows), np.cumsum(sizes) - sizes
        width, last = min(batch + self.avoid_single, int(sizes.max())), int(steps.max())
        span = max(int(per_epoch.max()), _WINDOW_ROWS // (len(jobs) * width))
        for first in range(0, last, span):
            step = np.arange(first, min(first + span, last))[:, None]
            epoch, place = np.divmod(origins + np.minimum(step, steps - 1), per_epoch)
            epochs = epoch[-1] - epoch[0] + 1
            owner = np.repeat(np.arange(len(jobs)), epochs)
            shift = np.cumsum(epochs) - epochs - epoch[0]  # From a job's epoch to its shuffle's number.
            order, starts = _shuffles(mix(seeds[owner], np.arange(len(owner)) - shift[owner]), sizes[owner])
            counts = np.where(place == per_epoch - 1, sizes - place * batch, batch)
            within = np.minimum(np.arange(width), counts[..., None] - 1)
            picked = order[(starts[epoch + shift] + place * batch)[..., None] + within]
            yield Window(first, pooled[picked + pool_starts[:, None]], np.where(step < steps, counts, 0))
