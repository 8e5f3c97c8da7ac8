"""Works out the toy learner's models from a run's recorded participants, with none of the product's mathematics."""

from collections import Counter
from functools import cache

import numpy as np

from tests.support.toy import Toy, examples_of, step


def fedavg(events, size=5, stateful=True, uniform=False):
    weights, counted = Toy(None, size).initial_weights()["w"], Counter()
    rounds = [event for event in events if event["event"] == "round"]
    assert [event["round"] for event in rounds] == list(range(1, len(rounds) + 1))
    for event in rounds:
        nodes = event["aggregated"]
        assert len(set(nodes)) == len(nodes)
        updates = [step(weights, node, event["round"], counted[node] * stateful) for node in nodes]
        shares = [1 if uniform else examples_of(node) for node in nodes]
        weights = np.average(np.float64(updates), axis=0, weights=shares).astype(np.float32)
        counted.update(nodes)
    return weights


def ring(count):
    return {str(node): {str((node + side) % count) for side in (-1, 1)} - {str(node)} for node in range(count)}


def mixing(events, graph, size=5, stateful=True):
    """Each peer's weights after its last recorded round, under uniform weighting."""
    ended = [event for event in events if event["event"] == "round"]
    mixed = {(event["by"], event["round"]): event["aggregated"] for event in ended}
    assert len(mixed) == len(ended)
    sources = {(event["by"], event["round"] + 1): event["source"] for event in events if event["event"] == "caught_up"}

    def before(node, round_):
        return share(sources[node, round_], round_) if (node, round_) in sources else after(node, round_ - 1)

    @cache
    def share(node, round_):
        counted = sum(bool(mixed.get((node, earlier))) for earlier in range(round_))
        return step(before(node, round_), node, round_, counted * stateful)

    @cache
    def after(node, round_):
        if round_ == 0:
            return Toy(node, size).initial_weights()["w"]
        if not mixed[node, round_]:
            return before(node, round_)
        own = np.float64(share(node, round_))
        others = set(mixed[node, round_]) - {node}
        assert others <= graph[node]
        pulls = [(share(other, round_) - own) / (1 + max(len(graph[node]), len(graph[other]))) for other in others]
        return (own + sum(pulls)).astype(np.float32)

    return {node: after(node, round_) for node, round_ in sorted(mixed, key=lambda key: key[1])}


def assert_close(model, expected):
    np.testing.assert_allclose(model, expected, rtol=1e-5, atol=1e-5)
