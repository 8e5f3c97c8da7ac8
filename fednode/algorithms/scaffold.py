"""SCAFFOLD. Karimireddy et al., "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning", arXiv 1910.06378,
Algorithm 1 with option II.
"""

import numpy as np

from fednode.algorithms.base import Adjustment, Algorithm, Local, Step, Vector


class Scaffold(Algorithm):
    """The extra vector is the control variate `c` on the way down, and the change in `c_i` on the way up."""

    modes = ("horizontal",)
    has_extra = needs_updates = needs_steps = needs_sgd = True

    def adjust(self, local: Local) -> Adjustment:
        return Adjustment(drift=local.extra - local.state["c"] if local.state else local.extra)

    def after_training(self, local: Local, trained: Vector, steps: int | None) -> Vector:
        assert steps
        change: Vector = local.model - trained
        change /= steps * local.lr
        change -= local.extra
        local.state["c"] = local.state["c"] + change if local.state else change
        return change

    def step(self, step: Step) -> Vector:
        assert step.extra is not None
        step.extra = step.extra + sum(np.asarray(update.extra) for update in step.updates) / step.population
        lr = self.settings.lr
        return step.model + lr * (step.mean - step.model) if lr else step.mean
