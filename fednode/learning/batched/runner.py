"""Trains and scores nodes in slices small enough to stay in the processor's cache."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fednode.errors import UsageError
from fednode.jobs import Failure, ScoreJob, Trained, TrainJob
from fednode.learning.arrays import as_array
from fednode.learning.augment import augmented
from fednode.learning.batched.fitness import check_run, read_by_item, reading_without_draws
from fednode.learning.batched.layers import Backward, Convolution, Dropout, Stack
from fednode.learning.batched.tracing import tensors_of, trace
from fednode.learning.batched.vocabulary import Unbatchable
from fednode.learning.batches import Window
from fednode.learning.isolation import isolated, torch_threads
from fednode.learning.scoring import Tally, chunk_rows_for
from fednode.learning.sequential import Sequential
from fednode.learning.setup import Portion, Setup
from fednode.learning.tensors import Feeder
from fednode.reseeding import borrowed_globals
from fednode.wire.layout import Array, Weights

Job = TypeVar("Job")
Result = TypeVar("Result")

_SLICE_BYTES = {"cpu": 12 * 2**20}
_ACCELERATOR_SLICE_BYTES = 512 * 2**20
_SCORED_VALUES = 800_000
_ITEM_MICROSECONDS = 10
_SLICE_ROWS = 2**21
"""Bounds the shuffles of a slice, which cover all of its nodes' rows."""


class Batched:
    """Raises Unbatchable for a run that it cannot train as the sequential engine would."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.sharing = setup, setup.sharing
        check_run(setup)
        with isolated():
            self.chain = trace(setup.module, Feeder(setup.module).inputs(setup.sample)[0])
        layers = self.chain.layers
        self._drops = any(isinstance(layer, Dropout) for layer in layers)
        if self._drops and setup.device.type != "cpu":
            raise Unbatchable("it has a Dropout layer, whose draws on an accelerator cannot be matched")
        self._lowest = next(at for at, layer in enumerate(layers) if {*tensors_of(layer)} - self.sharing.frozen)
        self._filters = {layer.weight for layer in layers if isinstance(layer, Convolution)}
        self._alone = Sequential(setup) if read_by_item(setup) else None
        self._reading = reading_without_draws if self._alone else nullcontext
        self._frozen: dict[str, Tensor] = {}
        self._size = sum(self.sharing.initial[name].size for name in self.sharing.trainable)
        # Grouped convolutions are the faster kind, so even one model's chunks are small enough to go side by side.
        self.chunk = 32 if self._filters else chunk_rows_for(setup.data.description)

    def saving(self, rows: Array, training: bool) -> Array:
        work = rows * (0.02 + self.chain.products / 50_000 + self.chain.values / 3000) * (3 if training else 1)
        work += rows * _ITEM_MICROSECONDS * bool(self._alone)
        return work - (30 + self.sharing.layout.nbytes / 2000) * (2 if training else 1)

    def survives_fork(self) -> bool:
        return self._alone is None or self._alone.survives_fork()

    def train(self, jobs: Sequence[TrainJob]) -> list[Trained | Failure]:
        return self._together_or_alone(self._train_all, Sequential.train, jobs)

    def score(self, portions: Sequence[Portion]) -> list[list[Tally] | Failure]:
        return self._together_or_alone(self._score_all, Sequential.score, portions)

    def _together_or_alone(
        self,
        together: Callable[[Sequence[Job]], list[Result]],
        alone: Callable[[Sequential, Sequence[Job]], list[Result | Failure]],
        jobs: Sequence[Job],
    ) -> list[Result | Failure]:
        """An item that the spot check missed may draw at random, or be unreadable, which must fail only its job."""
        if self._alone is None:
            return [*together(jobs)]
        with suppress(Unbatchable, UsageError), borrowed_globals():
            return [*together(jobs)]
        return alone(self._alone, jobs)

    def _train_all(self, jobs: Sequence[TrainJob]) -> list[Trained]:
        results: dict[int, Trained] = {}
        with torch_threads(self.setup.config.train.threads), torch.inference_mode():
            for members in self._training_slices(jobs):
                results.update(zip(members, self._train([jobs[at] for at in members]), strict=True))
        return [results[at] for at in range(len(jobs))]

    def _score_all(self, portions: Sequence[Portion]) -> list[list[Tally]]:
        by_length = defaultdict(list)
        for at, portion in enumerate(portions):
            rows = len(self.setup.test_rows(portion.job)[1])
            for start in portion.starts:
                by_length[min(self.chunk, rows - start)].append((at, start))
        tallies: dict[tuple[int, int], Tally] = {}
        with torch_threads(self.setup.config.train.threads), torch.inference_mode():
            for length, chunks in by_length.items():
                # A large chunk gains nothing from company, except in a grouped convolution.
                most = self._most(length, 1)
                if not self._filters and self.setup.device.type == "cpu":
                    most = min(most, 1 + _SCORED_VALUES // (length * self.chain.values))
                for first in range(0, len(chunks), most):
                    some = chunks[first : first + most]
                    tallies.update(zip(some, self._score([(portions[at], start) for at, start in some]), strict=True))
        return [[tallies[at, start] for start in portion.starts] for at, portion in enumerate(portions)]

    def _most(self, rows: int, copies: int) -> int:
        """How many nodes fit in a slice, each with a batch of `rows` and so many copies of its weights."""
        budget = _SLICE_BYTES.get(self.setup.device.type, _ACCELERATOR_SLICE_BYTES)
        values = rows * self.chain.values + copies * self._size
        return max(1, budget // (values * self.setup.feeder.dtype.itemsize))

    def _training_slices(self, jobs: Sequence[TrainJob]) -> Iterator[list[int]]:
        """Jobs that follow one rule, largest first, so that those still training are always the first of a slice."""
        train = self.setup.config.train
        sizes = [len(self.setup.data.rows[job.node]) for job in jobs]
        rates = {round_: train.lr_in(round_, self.setup.config.rounds) for round_ in {job.round for job in jobs}}
        by_rule = defaultdict(list)
        for at in sorted(range(len(jobs)), key=sizes.__getitem__, reverse=True):
            correction = jobs[at].correction
            rule = (correction.proximal, correction.drift is not None) if correction else (0.0, False)
            by_rule[rates[jobs[at].round], rule].append(at)
        for members in by_rule.values():
            while members:
                largest = sizes[members[0]]
                most = min(self._most(min(largest, train.batch_size), 1), max(1, _SLICE_ROWS // largest))
                count = -(-len(members) // -(-len(members) // most))  # Evenly, so that no slice is left thin.
                yield members[:count]
                members = members[count:]

    def _train(self, jobs: Sequence[TrainJob]) -> list[Trained]:
        setup = self.setup
        rows = [setup.data.rows[job.node] for job in jobs]
        tensors = {name: self._own_copy(name, tensor) for name, tensor in self._stacked(jobs).items()}
        drifts = [job.correction.drift for job in jobs if job.correction and job.correction.drift is not None]
        drift = {name: self._own_copy(name, tensor) for name, tensor in self._unpacked(drifts).items()}
        optimizers = {name: setup.rule(jobs[0], name).optimizer(own, drift.get(name)) for name, own in tensors.items()}
        generators = [torch.Generator().manual_seed(job.seed) for job in jobs if self._drops]
        stack = Stack(len(jobs), tensors | self._frozen_for(len(jobs)), optimizers, generators)
        seeds = np.array([job.seed for job in jobs], np.uint64)
        losses, seen, steps = np.zeros((3, len(jobs)))
        for window in setup.batch_order.windows(jobs, rows):
            losses += self._descend(stack, window, seeds)
            seen += window.counts.sum(0)
            steps += np.count_nonzero(window.counts, axis=0)
        arrays = {name: as_array(tensor) for name, tensor in tensors.items()}
        places, local = self.sharing.layout.places, self.sharing.local
        matrix = np.concatenate([arrays[name].reshape(len(jobs), -1) for name in places], axis=1)
        results = [
            Trained((weights,), len(own), {"loss": loss}, int(count), job.state)
            for job, weights, own, loss, count in zip(
                jobs, matrix, rows, (losses / seen).tolist(), steps.tolist(), strict=True
            )
        ]
        for at, result in enumerate(results if local else ()):
            result.state = self.sharing.with_local(
                result.state, {name: arrays[name][at].copy() for name in sorted(local)}
            )
        return results

    def _descend(self, stack: Stack, window: Window, seeds: Array) -> Array:
        """Takes a window's steps, and returns each job's loss summed over its rows."""
        setup, counts = self.setup, window.counts
        real = np.arange(window.rows.shape[2]) < counts[..., None]
        shares = setup.feeder.inputs(real / np.maximum(counts, 1)[..., None])
        shares = shares.unsqueeze(3)
        losses = torch.zeros_like(shares)
        extents = zip(np.count_nonzero(counts, axis=1).tolist(), counts.max(1).tolist(), strict=True)
        for step, (nodes, width) in enumerate(extents):
            if nodes < stack.nodes:
                stack.keep(nodes)
            stack.counts = counts[step, :nodes].tolist() if self._drops else ()
            with self._reading():
                x, y = setup.data.train.take(window.rows[step, :nodes, :width].ravel())
            if setup.config.data.augment:
                x = augmented(x, seeds[:nodes], window.first + step)
            outputs, backwards = self._forward(x.reshape(nodes, width, *x.shape[1:]), stack)
            targets = self._placed(y.reshape(nodes, width, -1))
            loss, gradient = setup.objective.each_with_gradient(outputs.reshape(nodes, width, -1), targets)
            losses[step, :nodes, :width] = loss
            gradient = gradient.mul_(shares[step, :nodes, :width]).reshape(outputs.shape)
            while len(backwards) > self._lowest:
                gradient = backwards.pop()(gradient, len(backwards) > self._lowest)
        summed: Array = as_array(losses)[..., 0].sum((0, 2), np.float64, where=real)
        return summed

    def _score(self, chunks: Sequence[tuple[Portion, int]]) -> list[Tally]:
        setup, count = self.setup, len(chunks)
        with self._reading():
            xs, ys = zip(*(setup.test_chunk(*chunk) for chunk in chunks), strict=True)
        tensors = self._stacked([portion.job for portion, _ in chunks])
        tensors |= {name: self._own_copy(name, tensors[name]) for name in self._filters & tensors.keys()}
        outputs, _ = self._forward(_stack(xs), Stack(count, tensors | self._frozen_for(count)))
        outputs = outputs.reshape(count, len(xs[0]), *outputs.shape[2:])
        targets = self._placed(_stack(ys))
        if setup.scorer.own:
            return list(map(setup.scorer.tally, outputs, targets))
        return setup.scorer.tallies(outputs.reshape(*targets.shape[:2], -1), targets)

    def _forward(self, inputs: Array, stack: Stack) -> tuple[Tensor, list[Backward]]:
        x, backwards = self._placed(inputs), []
        for layer in self.chain.layers:
            x, backward = layer(x, stack)
            backwards.append(backward)
        return x, backwards

    def _placed(self, array: Array) -> Tensor:
        return self.setup.feeder.inputs(array, copy=False)

    def _stacked(self, jobs: Sequence[TrainJob] | Sequence[ScoreJob]) -> dict[str, Tensor]:
        """The jobs' shared and local tensors, only to be read."""
        own = self.sharing.local_tensors
        stacked = {name: self._repeated([own(job.state)[name] for job in jobs]) for name in self.sharing.local}
        return stacked | self._unpacked([job.weights for job in jobs])

    def _unpacked(self, weights: Sequence[Weights]) -> dict[str, Tensor]:
        if not weights:
            return {}
        matrix = self._repeated([part for (part,) in weights])
        places = self.sharing.layout.places
        return {name: matrix[:, at.start : at.stop].view(-1, *at.shape) for name, at in places.items()}

    def _repeated(self, arrays: Sequence[Array]) -> Tensor:
        """The arrays stacked, which takes no memory where they are all one."""
        if all(array is arrays[0] for array in arrays):
            return self._placed(arrays[0]).expand(len(arrays), *arrays[0].shape)
        return self._placed(_stack(arrays))

    def _own_copy(self, name: str, stacked: Tensor) -> Tensor:
        # Filters are stored channels-last, and large matrices with a line for each input: kernels take those as is.
        axis = 2 if name in self._filters else 1 if stacked[0].numel() > 100_000 else -1
        return stacked.movedim(axis, -1).clone(memory_format=torch.contiguous_format).movedim(-1, axis)

    def _frozen_for(self, count: int) -> dict[str, Tensor]:
        for name in self.sharing.frozen - self._frozen.keys():
            self._frozen[name] = self._own_copy(name, self._placed(self.sharing.initial[name][None]))
        return {name: tensor.expand(count, *tensor.shape[1:]) for name, tensor in self._frozen.items()}


def _stack(arrays: Sequence[Array]) -> Array:
    return arrays[0][None] if len(arrays) == 1 else np.array(arrays)
