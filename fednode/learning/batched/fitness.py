"""Whether a run's loss, data and dtypes allow batching. The model itself is judged by tracing it."""

from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def reading_without_draws() -> Iterator[None]:
    """Nodes that are read side by side cannot each get the random numbers that they would get alone."""
    before = generator_states()
    with torch.inference_mode(False):
        yield
    if generator_states() != before:
        raise Unbatchable("reading its examples draws random numbers")


def check_run(setup: Setup) -> None:
    data = setup.data
    if setup.objective.own is not None:
        raise Unbatchable("the loss is your own")
    for examples in read_by_item(setup):
        with isolated(), reading_without_draws():
            examples.take(np.linspace(0, len(examples) - 1, _SPOT_CHECKS).astype(np.int64))
    if setup.objective.classifies and data.description.target_shape:
        raise Unbatchable("each example has several class targets")
    if {parameter.dtype for parameter in setup.module.parameters()} not in ({torch.float32}, {torch.float64}):
        raise Unbatchable("its parameters are not all float32 or all float64")
