"""Local Exact-Diffusion. Alghunaim, "Local Exact-Diffusion for Decentralized Optimization and Learning",
arXiv 2302.00620.
"""

from fednode.algorithms.base import Adjustment, Algorithm, Local, Step, Vector


class ExactDiffusion(Algorithm):
    """Each peer learns how far its own data pulls it from its neighbours, and steers against that in every step.

    The state is the paper's `y`, times its `beta / alpha`, with `beta = strength / steps`.
    """

    modes = ("decentralized",)
    needs_updates = needs_steps = needs_sgd = True

    def adjust(self, local: Local) -> Adjustment:
        return Adjustment(drift=local.state.get("y"))

    def step(self, step: Step) -> Vector:
        own, lr = step.updates[0], self.config.train.lr_in(step.round, self.config.rounds)
        assert own.steps
        step.state["y"] = step.state.get("y", 0) + self.settings.strength / (lr * own.steps) * (own.weights - step.mean)
        return step.mean
