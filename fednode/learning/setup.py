"""Everything about a run's model and training that both engines work from."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from fednode.data.examples import Examples, FederatedData
from fednode.errors import UsageError
from fednode.jobs import ScoreJob, TrainJob
from fednode.learning.batches import BatchOrder
from fednode.learning.isolation import find_device, isolated, seed_generators
from fednode.learning.models import build_module
from fednode.learning.objective import Objective
from fednode.learning.optimizers import Rule
from fednode.learning.saved_weights import start_from_saved
from fednode.learning.scoring import Scorer, read_rows
from fednode.learning.sharing import Sharing
from fednode.learning.tensors import Feeder
from fednode.schemas.base import OWN
from fednode.schemas.config import Config
from fednode.supplied import Supplied
from fednode.usercode import describe_error, not_supplied
from fednode.wire.layout import Array

_NO_ROWS = np.empty(0, np.int64)


@dataclass(slots=True)
class Portion:
    """Some of the rows that a job is scored on."""

    job: ScoreJob
    starts: range
    """Where each chunk starts among the job's rows. Its step is a chunk's length."""


class Setup:
    """Building it runs nothing on an accelerator and no backward pass, so the process can still fork."""

    def __init__(self, config: Config, supplied: Supplied, data: FederatedData) -> None:
        self.config, self.data = config, data
        self.device = find_device(config.device)
        description = data.description
        if config.data.augment and len(description.input_shape) != 3:
            raise UsageError(
                f"data.augment: it crops and flips images, but an example has shape {list(description.input_shape)}; "
                "remove the key"
            )
        with isolated():
            self.module = build_module(config, supplied, description)
            self.objective = Objective(config.train, supplied, description)
            self.scorer = Scorer(config.train, supplied, self.objective)
            if config.model.weights not in (None, OWN):
                start_from_saved(self.module, config.model)
            self.sharing = Sharing(self.module, config.model)
            needs_start = self.sharing.frozen or self.sharing.local or config.mode == "decentralized"
            if config.model.weights == OWN and needs_start:
                raise not_supplied("model.weights")
            self.feeder = Feeder(self.module, self.device)
            seed_generators(config.seed)
            self.sample = self._try_on_data()
        self.batch_norms = [layer for layer in self.module.modules() if isinstance(layer, _BatchNorm)]
        self.batch_order = BatchOrder(config.train, config.seed, avoid_single=bool(self.batch_norms))

    def rule(self, job: TrainJob, name: str) -> Rule:
        """How a job updates a tensor. Corrections are about the shared model, so they leave local tensors alone."""
        train = self.config.train
        proximal = job.correction.proximal if job.correction and name not in self.sharing.local else 0.0
        return Rule(train, train.lr_in(job.round, self.config.rounds), proximal)

    def scores_on_node(self, job: ScoreJob) -> bool:
        return job.node is not None and (self.data.test is None or bool(self.sharing.local))

    def test_rows(self, job: ScoreJob) -> tuple[Examples | None, Array | range]:
        """What a job is scored on."""
        if self.scores_on_node(job):
            return self.data.held_out, self.data.held_out_rows.get(str(job.node), _NO_ROWS)
        return self.data.test, range(0 if self.data.test is None else len(self.data.test))

    def test_chunk(self, portion: Portion, start: int) -> tuple[Array, Array]:
        examples, rows = self.test_rows(portion.job)
        assert examples is not None
        return read_rows(examples, rows[start : start + portion.starts.step])

    def _try_on_data(self) -> Array:
        """Two inputs that the module was seen to take. They are zeros where this process has no data."""
        data, description, feeder = self.data, self.data.description, Feeder(self.module)
        if examples := data.train or data.test or data.held_out:
            x, y = examples.take(np.zeros(2, np.int64))
        else:
            x = np.zeros((2, *description.input_shape), description.input_dtype)
            y = np.zeros((2, *description.target_shape), np.int64 if self.objective.classifies else np.float32)
        try:
            with torch.no_grad():
                self.objective.check(self.module.eval()(feeder.inputs(x)), feeder.targets(y))
        except Exception as error:
            raise UsageError(
                f"model: it does not fit the data, whose examples are {x.dtype}{list(x.shape[1:])}: "
                f"{describe_error(error)}"
            ) from error
        return x
