"""Whether a run's loss, data and dtypes allow batching. The model itself is judged by tracing it."""

import numpy as np
import torch

from fednode.data.examples import ArrayExamples, Examples
from fednode.learning.batched.vocabulary import Unbatchable
from fednode.learning.isolation import isolated
from fednode.learning.setup import Setup
from fednode.reseeding import generator_states

_SPOT_CHECKS = 32


def read_by_item(setup: Setup) -> list[Examples]:
    parts = (setup.data.train, setup.data.test, setup.data.held_out)
    return [examples for examples in parts if examples and type(examples) is not ArrayExamples]


def _draws_at_random(examples: Examples) -> bool:
    with isolated():
        before = generator_states()
        examples.take(np.linspace(0, len(examples) - 1, _SPOT_CHECKS).astype(np.int64))
        return generator_states() != before


def check_run(setup: Setup) -> None:
    data = setup.data
    if setup.objective.own is not None:
        raise Unbatchable("the loss is your own")
    if any(map(_draws_at_random, read_by_item(setup))):
        raise Unbatchable("reading its examples draws random numbers")
    if setup.objective.classifies and data.description.target_shape:
        raise Unbatchable("each example has several class targets")
    if {parameter.dtype for parameter in setup.module.parameters()} not in ({torch.float32}, {torch.float64}):
        raise Unbatchable("its parameters are not all float32 or all float64")
