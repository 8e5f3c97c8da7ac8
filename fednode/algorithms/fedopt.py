"""FedAdam and FedYogi. Reddi et al., "Adaptive Federated Optimization", arXiv 2003.00295, Algorithm 2."""

import numpy as np

from fednode.algorithms.base import Algorithm, Step, Vector


class FedAdam(Algorithm):
    modes = ("horizontal",)

    def step(self, step: Step) -> Vector:
        beta1, tau = self.settings.beta1, self.settings.tau
        delta = step.mean - step.model
        m = step.state["m"] = beta1 * step.state.get("m", 0) + (1 - beta1) * delta
        v = step.state["v"] = self.second_moment(step.state.get("v", tau**2), delta**2)
        model: Vector = step.model + (self.settings.lr or 0.01) * m / (np.sqrt(v) + tau)
        return model

    def second_moment(self, v: Vector, squared: Vector) -> Vector:
        return self.settings.beta2 * v + (1 - self.settings.beta2) * squared


class FedYogi(FedAdam):
    def second_moment(self, v: Vector, squared: Vector) -> Vector:
        direction: Vector = np.sign(v - squared)
        return v - (1 - self.settings.beta2) * squared * direction
