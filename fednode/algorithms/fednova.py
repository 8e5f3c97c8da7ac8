"""FedNova. Wang et al., "Tackling the Objective Inconsistency Problem in Heterogeneous Federated Optimization",
arXiv 2007.07481.
"""

from fednode.algorithms.base import Algorithm, Step, Vector


class FedNova(Algorithm):
    modes = ("horizontal",)
    needs_updates = needs_steps = needs_sgd = True

    def step(self, step: Step) -> Vector:
        work = [self.work(update.steps or 1) for update in step.updates]
        effective_steps = sum(update.weight * a for update, a in zip(step.updates, work, strict=True))
        direction = sum(
            update.weight / a * (step.model - update.weights) for update, a in zip(step.updates, work, strict=True)
        )
        return step.model - effective_steps * direction

    def work(self, steps: int) -> float:
        """The paper's `|a|_1`: how much the gradients of so many momentum steps weigh in all."""
        rho = self.config.train.momentum
        return (steps - rho * (1 - rho**steps) / (1 - rho)) / (1 - rho)
