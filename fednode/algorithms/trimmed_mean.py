"""The coordinate-wise trimmed mean. Yin et al., "Byzantine-Robust Distributed Learning", arXiv 1803.01498."""

import math

import numpy as np

from fednode.algorithms.base import Algorithm, Step, Vector


class TrimmedMean(Algorithm):
    needs_updates = robust = True

    def step(self, step: Step) -> Vector:
        count = len(step.updates)
        # Rounded up, so that a small cohort or a ring is not left with a plain mean.
        cut = min(math.ceil(round(self.settings.trim * count, 6)), (count - 1) // 2)
        mean: Vector = np.sort([update.weights for update in step.updates], axis=0)[cut : count - cut].mean(axis=0)
        return mean
