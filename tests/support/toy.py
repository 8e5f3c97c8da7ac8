"""A NumPy learner whose result can be worked out by hand, and that misbehaves on request.

The environment variable TOY holds its options as JSON. `nodes` and `rounds` say where a misbehaviour applies.
"""

import json
import os
import time
from pathlib import Path

import numpy as np

import fednode


def examples_of(node):
    return 10 + 37 * int(node) % 91


def step(weights, node, round_, counted):
    """`counted` is how many of the node's updates have counted, so a state committed wrongly shows in the model."""
    pattern = np.sin(np.arange(len(weights)) % 997 * (1 + int(node)) + round_)
    return (0.75 * weights + pattern + 0.125 * counted).astype(np.float32)


class Toy:
    def __init__(self, node, size=5, stateful=True, seconds=0, misbehave=None, nodes=None, rounds=None, gate=None):
        self.node, self.size, self.stateful, self.seconds = node, size, stateful, seconds
        self.misbehave, self.nodes, self.rounds, self.gate = misbehave, nodes, rounds, gate

    def initial_weights(self):
        return {"w": np.cos(np.arange(self.size, dtype=np.float32))}

    def fit(self, weights, context):
        counted = context.state.get("counted", 0)
        if self.stateful:
            context.state["counted"] = counted + 1
        if self.seconds:
            time.sleep(self.seconds)
        trained, examples = step(weights["w"], context.node, context.round, counted), examples_of(context.node)
        if context.node in (self.nodes or [context.node]) and context.round in (self.rounds or [context.round]):
            match self.misbehave:
                case "raise":
                    raise ZeroDivisionError(f"node {context.node} cannot count")
                case "nan":
                    trained[-1] = np.nan
                case "huge":
                    trained[0] = 1e30
                case "shape":
                    trained = trained[:1]
                case "boast":
                    examples = 10**12
                case "empty":
                    examples = 0
                case "hold":
                    self.hold(context)
        return fednode.Fit({"w": trained}, examples, {"loss": 1 / context.round})

    def hold(self, context):
        """Shows that the node is training, and goes on when the gate opens."""
        Path(f"{self.gate}.{context.node}.{context.round}").write_text(str(os.getpid()))
        while not Path(self.gate).exists():
            time.sleep(0.01)

    def evaluate(self, weights):
        return fednode.Score(100, {"loss": float(np.mean(weights["w"][:100] ** 2))})


def make(node):
    return Toy(node, **json.loads(os.environ.get("TOY", "{}")))
