"""FedBuff. Nguyen et al., "Federated Learning with Buffered Asynchronous Aggregation", arXiv 2106.06639.

With a buffer of one it is FedAsync (Xie, Koyejo and Gupta, arXiv 1903.03934), on differences instead of on models.
"""

from fednode.algorithms.base import Algorithm, Step, Vector


class FedBuff(Algorithm):
    modes = ("horizontal",)
    exchange = "buffered"
    needs_updates = True

    def buffer(self, training: int) -> int:
        """How many updates make a round, while that many nodes train at once."""
        return self.settings.buffer or min(max(training // 2, 1), 10)

    def step(self, step: Step) -> Vector:
        delta = sum(
            update.weight * (1 + update.staleness) ** -self.settings.exponent * (update.weights - update.base)
            for update in step.updates
        )
        model: Vector = step.model + (self.settings.lr or 1) * delta
        return model


class FedAsync(FedBuff):
    def buffer(self, training: int) -> int:
        return 1
