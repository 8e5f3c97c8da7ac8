"""Multi-Krum. Blanchard et al., "Byzantine-Tolerant Machine Learning", arXiv 1703.02757."""

import math

import numpy as np

from fednode.algorithms.base import Algorithm, Step, Vector


class Krum(Algorithm):
    """Averages the updates that lie closest to their `n - f - 2` nearest others."""

    needs_updates = robust = True

    def step(self, step: Step) -> Vector:
        count, faulty = len(step.updates), self.settings.faulty
        faulty = min(math.ceil(count / 5) if faulty is None else faulty, (count - 1) // 2)
        moves = np.array([update.weights - step.model for update in step.updates], np.float64)
        products = moves @ moves.T
        distances = np.diag(products)[:, None] + np.diag(products) - 2 * products
        scores = np.sort(distances, axis=1)[:, 1 : 1 + max(count - faulty - 2, 1)].sum(axis=1)
        chosen = np.argsort(scores, kind="stable")[: self.settings.keep or count - faulty]
        model: Vector = step.model + moves[np.sort(chosen)].mean(axis=0)
        return model
