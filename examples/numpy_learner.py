"""Logistic regression with no torch. On devices: `--set learner=numpy_learner.py:Logistic`."""

import numpy as np

import fednode

TRUTH = np.linspace(-2, 2, 10)


class Logistic:
    def __init__(self, node: str | None) -> None:
        """Each node makes up its own readings, and the coordinator a test set."""
        random = np.random.default_rng(0 if node is None else 1 + int(node))
        self.x = random.normal(size=(200, 10))
        self.y = self.x @ TRUTH > 0

    def initial_weights(self) -> dict[str, np.ndarray]:
        return {"w": np.zeros(10)}

    def fit(self, weights: dict[str, np.ndarray], context: fednode.Context) -> fednode.Fit:
        for _ in range(10):
            chance = 1 / (1 + np.exp(-self.x @ weights["w"]))
            weights["w"] -= 0.5 * self.x.T @ (chance - self.y) / len(self.y)
        return fednode.Fit(weights, examples=len(self.y))

    def evaluate(self, weights: dict[str, np.ndarray]) -> fednode.Score:
        return fednode.Score(len(self.y), {"accuracy": np.mean((self.x @ weights["w"] > 0) == self.y)})


if __name__ == "__main__":
    print(f"accuracy {fednode.run(learner=Logistic, nodes=4, rounds=5).summary.accuracy:.3f}")
