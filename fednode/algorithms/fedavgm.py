"""FedAvgM. Hsu, Qi and Brown, "Measuring the Effects of Non-Identical Data Distribution for Federated Visual
Classification", arXiv 1909.06335.
"""

from fednode.algorithms.base import Algorithm, Step, Vector


class FedAvgM(Algorithm):
    modes = ("horizontal",)

    def step(self, step: Step) -> Vector:
        velocity: Vector = self.settings.momentum * step.state.get("velocity", 0) + (step.model - step.mean)
        step.state["velocity"] = velocity
        return step.model - (self.settings.lr or 1) * velocity
