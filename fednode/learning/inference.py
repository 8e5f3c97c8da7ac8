"""Uses a trained module outside a run."""

import numpy as np
import torch
from torch import nn

from fednode.data.examples import Examples
from fednode.errors import UsageError
from fednode.jobs import Score
from fednode.learning.objective import Objective
from fednode.learning.scoring import Scorer, as_numbers, chunk_rows, chunk_rows_for, read_rows
from fednode.learning.tensors import Feeder
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.supplied import Supplied
from fednode.usercode import blamed_on
from fednode.wire.layout import Array


def module_outputs(module: nn.Module, inputs: Array) -> Array:
    """The raw outputs: logits, or regression targets as they were scaled for training. Leaves it in eval mode."""
    feeder, size = Feeder(module.eval()), chunk_rows(inputs[:1].size)
    with torch.no_grad(), blamed_on("the model"):
        chunks = np.split(inputs, range(size, len(inputs), size))
        return np.concatenate([as_numbers(module(feeder.inputs(chunk))) for chunk in chunks])


def score_module(
    module: nn.Module, examples: Examples, config: Config, supplied: Supplied, description: DataDescription
) -> Score:
    """The module's score, by the run's loss and metrics. Leaves it in eval mode."""
    rows = range(len(examples))
    if not rows:
        raise UsageError("there are no examples to score")
    scorer = Scorer(config.train, supplied, Objective(config.train, supplied, description))
    feeder, size = Feeder(module.eval()), chunk_rows_for(description)
    with torch.no_grad(), blamed_on("scoring the model"):
        chunks = (read_rows(examples, rows[start : start + size]) for start in rows[::size])
        return scorer.score([scorer.tally(module(feeder.inputs(x)), feeder.targets(y)) for x, y in chunks])
