"""Trains and scores one node after another, on the module itself."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fednode.jobs import Failure, State, Trained, TrainJob
from fednode.learning.arrays import as_array
from fednode.learning.augment import augmented
from fednode.learning.isolation import isolated, seed_generators
from fednode.learning.optimizers import Optimizer
from fednode.learning.scoring import Tally, chunk_rows_for
from fednode.learning.setup import Portion, Setup
from fednode.learning.tensors import as_tensor
from fednode.processes import autograd_works
from fednode.seeds import derive
from fednode.usercode import describe_error
from fednode.wire.layout import Array, Weights

Job = TypeVar("Job")
Result = TypeVar("Result")


class Sequential:
    """A job's result depends on nothing that ran before it."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.module, self.sharing = setup, setup.module, setup.sharing
        layers = dict(self.module.named_modules(remove_duplicate=False))
        frozen_buffers = (name for name, _ in self.module.named_buffers() if name in self.sharing.frozen)
        self._frozen_layers = [layers[name.rpartition(".")[0]] for name in frozen_buffers]
        self._unsaved = {
            name: buffer.clone() for name, buffer in self.module.named_buffers() if name not in self.sharing.firsts
        }
        self._placed = False
        self.chunk = chunk_rows_for(setup.data.description)
        self._size = sum(parameter.numel() for parameter in self.module.parameters())

    def saving(self, rows: Array, training: bool) -> Array:
        # Nothing is known of the module but its size, and a convolution uses each weight many times.
        batch = self.setup.config.train.batch_size if training else self.chunk
        return rows * (200 / batch + (1 + self._size / 10_000) * (3 if training else 1))

    def survives_fork(self) -> bool:
        return autograd_works()

    def train(self, jobs: Sequence[TrainJob]) -> list[Trained | Failure]:
        return self._each(self._train, jobs)

    def score(self, portions: Sequence[Portion]) -> list[list[Tally] | Failure]:
        return self._each(self._score, portions)

    def _each(self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result | Failure]:
        results: list[Result | Failure] = []
        with isolated(self.setup.config.train.threads, self.setup.device):
            if not self._placed:
                self._place()
            for job in jobs:
                try:
                    results.append(work(job))
                except (Exception, SystemExit) as error:
                    results.append(Failure(describe_error(error)))
        return results

    def _place(self) -> None:
        """Waits for the first job, since a process that has used an accelerator cannot fork."""
        self.module.to(self.setup.device)
        if isinstance(self.setup.objective.own, torch.nn.Module):
            self.setup.objective.own.to(self.setup.device)
        if self.setup.device.type == "cpu":
            self._try_channels_last()
        self._placed = True

    def _try_channels_last(self) -> None:
        """Convolutions and pooling are much faster that way, but a forward that calls `view` may not take it."""
        filters = [layer.weight for layer in self.module.modules() if type(layer) is torch.nn.Conv2d]
        if not filters or self.setup.objective.own is not None:
            return
        before = [weight.data for weight in filters]
        for weight in filters:
            weight.data = weight.data.to(memory_format=torch.channels_last)
        try:
            self.module.eval()(self.setup.feeder.inputs(self.setup.sample))
            self._train_mode(single_row=True)
            self.module(self.setup.feeder.inputs(self.setup.sample))
        except Exception:
            for weight, data in zip(filters, before, strict=True):
                weight.data = data

    def _load(self, weights: Weights, state: State) -> None:
        tensors = self.module.state_dict()
        for name, array in self.sharing.changing(weights, state).items():
            tensors[name].copy_(as_tensor(array))
        for name, initial in self._unsaved.items():
            if (buffer := self.module.get_buffer(name)).shape == initial.shape:  # Else it is a cache that grew.
                buffer.detach().copy_(initial)

    def _train_mode(self, single_row: bool) -> None:
        self.module.train()
        for layer in self._frozen_layers + (self.setup.batch_norms if single_row else []):
            layer.training = False

    def _train(self, job: TrainJob) -> Trained:
        setup = self.setup
        rows = setup.data.rows[job.node]
        seed_generators(job.seed, setup.device)
        self._load(job.weights, job.state)
        self._train_mode(single_row=min(len(rows), setup.config.train.batch_size) == 1)
        parameters = [self.module.get_parameter(name) for name in self.sharing.trainable]
        optimizers = self._optimizers(job, parameters)
        total: Tensor | float = 0.0
        steps = seen = 0
        for window in setup.batch_order.windows([job], [rows]):
            for batch, count in zip(window.rows[:, 0], window.counts[:, 0].tolist(), strict=True):
                x, y = setup.data.train.take(batch[:count])
                if setup.config.data.augment:
                    x = augmented(x, np.array([job.seed], np.uint64), steps)
                loss = setup.objective.loss(self.module(setup.feeder.inputs(x)), setup.feeder.targets(y))
                loss.backward()  # type: ignore[no-untyped-call]
                for parameter, optimizer in zip(parameters, optimizers, strict=True):
                    gradient, parameter.grad = parameter.grad, None
                    optimizer.weight = parameter.data  # A model may rebind it, as weight clipping often does.
                    optimizer.step(gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient)
                total = loss.detach().float() * count + total
                steps, seen = steps + 1, seen + count
        weights, state = self._save(job.state)
        return Trained(weights, len(rows), {"loss": float(total) / seen}, steps, state)

    def _optimizers(self, job: TrainJob, parameters: Sequence[Tensor]) -> list[Optimizer]:
        self.module.zero_grad()  # A job that failed may have left some.
        drift = job.correction and job.correction.drift
        drifts = self.sharing.layout.unpack(drift) if drift else {}
        optimizers = []
        for name, parameter in zip(self.sharing.trainable, parameters, strict=True):
            weight = parameter.detach()
            own_drift = torch.empty_like(weight).copy_(as_tensor(drifts[name])) if name in drifts else None
            optimizers.append(self.setup.rule(job, name).optimizer(weight, own_drift))
        return optimizers

    def _save(self, state: State) -> tuple[Weights, State]:
        tensors, layout = self.module.state_dict(), self.sharing.layout
        weights = layout.empty()
        for name, view in layout.unpack(weights).items():
            view[...] = as_array(tensors[name].cpu())
        local = {name: as_array(tensors[name].cpu()).copy() for name in self.sharing.local_tensors(state)}
        return weights, self.sharing.with_local(state, local)

    def _score(self, portion: Portion) -> list[Tally]:
        setup = self.setup
        self._load(portion.job.weights, portion.job.state)
        self.module.eval()
        tallies = []
        with torch.no_grad():
            for start in portion.starts:
                seed_generators(derive(setup.config.seed, "score", start), setup.device)
                x, y = setup.test_chunk(portion, start)
                tallies.append(setup.scorer.tally(self.module(setup.feeder.inputs(x)), setup.feeder.targets(y)))
        return tallies
