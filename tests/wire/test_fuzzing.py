"""Mutations of real traffic and real files reach every parser, and cause nothing worse than a clear error."""

import json
from contextlib import suppress
from random import Random

import numpy as np
import pytest

from fednode.errors import FednodeError
from fednode.roles.host import Checkpoint
from fednode.runs.checkpoints import load_checkpoints, save_checkpoints
from tests.support.mayhem import Mayhem

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    99,
    10**15,
    10**30,
    1e308,
    "",
    "0",
    "ffff",
    "abc.1",
    "+/#",
    [],
    [[0, 10**15]],
    {},
]
ODD_LEVELS = [
    "",
    "0",
    "1",
    "2",
    "all",
    "coordinator",
    "9999999999",
    "²",
    "abc",
    "task",
    "share",
    "need",
    "x.0",
    "status",
]
PEERS = {"mode": "decentralized"}


def with_odd_value(tree, random):
    if isinstance(tree, dict) and tree and random.random() < 0.95:
        key = random.choice(list(tree))
        return tree | {key: with_odd_value(tree[key], random)}
    return random.choice(ODD_VALUES)


def with_flipped_bytes(data, random):
    data = bytearray(data[: random.choice([len(data), random.randrange(len(data) + 1)])])
    for _ in range(random.randint(1, 3) if data else 0):
        data[random.randrange(min(len(data), random.choice([100, len(data)])))] = random.randrange(256)
    return bytes(data)


def mutated(topic, payload, random):
    header, line_feed, blob = payload.partition(b"\n")
    if (choice := random.random()) < 0.2:
        levels = topic.split("/")
        levels[random.randrange(2, len(levels))] = random.choice(ODD_LEVELS)
        return "/".join(levels), payload
    if choice < 0.8 and header.startswith(b'{"v"'):
        tree = json.loads(header)
        if "body" in tree:
            tree["id"] = f"f00.{random.randrange(10**9)}"  # Or it would only be taken for a repeat.
        return topic, json.dumps(with_odd_value(tree, random)).encode() + line_feed + blob
    return topic, with_flipped_bytes(payload, random)


def fuzzed_run(settings, seed):
    limits = {"deadline": 5, "grace": 1, "patience": 20}
    world = Mayhem({"nodes": 3, "rounds": 3, "round": limits} | settings, seed, size=300 if seed % 3 else 25_000)
    random, publish = Random(seed), world.broker.publish

    def publish_with_a_mutant(topic, payload, retain):
        if payload and random.random() < 0.15:
            publish(*mutated(topic, payload, random), False)
        publish(topic, payload, retain)

    world.broker.publish = publish_with_a_mutant
    return world.play(limit=200)


@pytest.mark.parametrize(
    "settings",
    [{}, {"codec": "quantized", "algorithm": "fedbuff"}, PEERS | {"codec": "topk"}, PEERS | {"algorithm": "allreduce"}],
    ids=str,
)
def test_mutated_messages_crash_no_role_and_spoil_no_model(settings):
    worlds = [fuzzed_run(settings, seed) for seed in range(25)]
    models = [outcome.model["w"] for world in worlds for outcome in world.outcomes.values() if outcome.model]
    assert len(models) > len(worlds)
    assert all(np.isfinite(model).all() for model in models)
    assert all(world.of_kind("rejected") for world in worlds if world.of_kind("round"))


def test_a_mutated_checkpoint_loads_or_is_a_clear_error(tmp_path):
    path, random, loaded = tmp_path / "a.safetensors", Random(0), 0
    save_checkpoints(path, {"a": Checkpoint(1, {"weights": [np.ones(3)], "run": "abc"})})
    whole = path.read_bytes()
    for _ in range(2000):
        path.write_bytes(with_flipped_bytes(whole, random))
        with suppress(FednodeError):
            saved = load_checkpoints(tmp_path)["a"]
            assert (saved.round, saved.tree["run"], saved.tree["weights"][0].tolist()) == (1, "abc", [1, 1, 1])
            loaded += 1
    assert loaded < 100
