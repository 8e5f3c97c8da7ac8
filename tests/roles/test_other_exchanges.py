"""The random fault schedules again, under the other patterns of exchange and under lossy codecs."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from fednode.errors import RunError
from tests.roles.test_random_faults import random_world
from tests.support import oracle
from tests.support.mayhem import Mayhem
from tests.support.toy import Toy, examples_of, step

SCHEDULES = 60
VARIANTS = {
    "allreduce": (1, {"algorithm": "allreduce"}),
    "gossip": (1, {"algorithm": "gossip"}),
    "async-gossip": (1, {"algorithm": "async-gossip"}),
    "exponential": (1, {"topology": "exponential"}),
    "quantized peers": (1, {"codec": {"kind": "quantized", "step": 0.05}}),
    "fedbuff": (0, {"algorithm": "fedbuff"}),
    "quantized": (0, {"codec": {"kind": "quantized", "step": 0.05}}),
    "float16": (0, {"codec": "float16"}),
}


def all_reduced(world, size):
    """Holds where all peers saw each round alike. They need not, if one crashed just after it had a result."""
    rings = {}
    for event in world.of_kind("round"):
        if rings.setdefault(event["round"], event["aggregated"]) != event["aggregated"]:
            return None
    weights = Toy(None, size).initial_weights()["w"]
    for round_, ring in sorted(rings.items()):
        if ring:
            updates = [step(weights, node, round_, 0) for node in ring]
            weights = np.average(updates, axis=0, weights=[examples_of(node) for node in ring])
    return weights


def buffered(world, size):
    models, counted = [Toy(None, size).initial_weights()["w"]], Counter()
    for round_ in range(1, world.config.rounds + 1):
        arrivals = [
            (event["node"], event["task"][0]) for event in world.of_kind("trained", by="coordinator", round=round_)
        ]
        moves = [
            (step(models[at - 1], node, at, counted[node]) - models[at - 1]) / (1 + round_ - at) ** 0.5
            for node, at in arrivals
        ]
        models.append(models[-1] + np.average(moves, axis=0, weights=[examples_of(node) for node, _ in arrivals]))
        counted.update(node for node, _ in arrivals)
    return models[-1]


def check(variant, seed):
    parity, settings = VARIANTS[variant]
    lossy, stateful = "codec" in settings, variant != "allreduce"
    world, size = random_world(2 * seed + parity, settings, least_size=300 * lossy, stateful=stateful)
    world.play()
    leaders = sorted(set(world.everyone) - world.lost) if parity else ["coordinator"]
    assert world.outcomes.keys() >= set(leaders), "the run hangs"
    assert all(isinstance(world.outcomes[node].error, RunError | None) for node in leaders)
    models = {node: model["w"] for node in leaders if (model := world.outcomes[node].model)}
    if variant == "allreduce":
        expected = all_reduced(world, size)
    elif not parity and models:
        expected = buffered(world, size) if variant == "fedbuff" else oracle.fedavg(world.events, size)
    else:
        expected = None
    for node, model in models.items():
        if variant == "quantized peers":
            expected = oracle.mixing(world.events, oracle.ring(world.config.nodes), size)[node]
        if expected is not None:
            np.testing.assert_allclose(model, expected, atol=0.15 if lossy else 1e-4)
        assert np.isfinite(model).all()
    return len(models) == len(leaders)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_run_ends_and_most_finish(variant):
    assert sum(check(variant, seed) for seed in range(SCHEDULES)) >= 0.75 * SCHEDULES


def crashing_world(seed, settings):
    """Blobs of several chunks on slow links, so that crashes fall in the middle of transfers."""
    random = Random(seed)
    faults = {
        "dropout": 0.1,
        "latency": random.choice([0.002, 0.02]),
        "jitter": 0.02,
        "bandwidth": random.choice([10, 50]),
    }
    limits = {"grace": random.choice([0.1, 5]), "rejoin": 10}
    world = Mayhem(
        {"nodes": 3, "rounds": 12, "round": limits, "faults": faults | {"loss": random.choice([0, 0.03])}} | settings,
        seed,
        size=60_000 if "algorithm" in settings else 25_000,
    )
    for _ in range(6):
        moment = 1 + random.random() * 2
        if random.random() < 0.25:
            world.at(moment, world.restart_broker, 0.1)
        else:
            world.at(moment, world.crash, random.choice(world.everyone), random.random() * 1.5)
    return world


PEERS = {"mode": "decentralized"}
LARGE_VARIANTS = [
    {},
    {"algorithm": "fedbuff"},
    PEERS,
    PEERS | {"codec": "topk"},
    PEERS | {"algorithm": "allreduce"},
    PEERS | {"algorithm": "gossip"},
]


@pytest.mark.parametrize("settings", LARGE_VARIANTS, ids=str)
def test_no_transfer_is_left_waiting_for_the_deadline(settings):
    for seed in (*range(6), 36):
        world = crashing_world(seed, settings).play(limit=300)
        leaders = world.everyone if "mode" in settings else ["coordinator"]
        assert all(node in world.outcomes for node in leaders if node in world.checkpoints), f"seed {seed} hangs"
