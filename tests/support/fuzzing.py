"""Mutations of real traffic and real files."""

import json
from random import Random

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
    [{"nodes": "0-999999"}] * 100,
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
