"""The coordinate-wise median. Yin et al., "Byzantine-Robust Distributed Learning", arXiv 1803.01498."""

import numpy as np

from fednode.algorithms.base import Algorithm, Step, Vector


class Median(Algorithm):
    needs_updates = robust = True

    def step(self, step: Step) -> Vector:
        median: Vector = np.median([update.weights for update in step.updates], axis=0)
        return median
