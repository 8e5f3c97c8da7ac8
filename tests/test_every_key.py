"""Changing a key changes the run, or is refused, under each way of federating."""

import json
from functools import cache
from itertools import count

import numpy as np
import pytest
from PIL import Image
from pydantic import BaseModel

import fednode
from fednode.runs.config_file import merge
from fednode.schemas.conditions import NodeFaults
from fednode.schemas.config import Config
from fednode.schemas.sharing import nest

TABLE = {"data.source": "table.csv", "model.kind": "mlp", "model.hidden": [40], "train.batch_size": 20}
PRIVACY = {"privacy.noise": 0.01, "privacy.repeatable": True}
WAYS = {
    "horizontal": TABLE,
    "asynchronous": TABLE | {"algorithm.kind": "fedbuff"},
    "private": TABLE | PRIVACY,
    "learner": {"learner": "own.py:learner"},
    "peers": TABLE | {"mode": "decentralized"},
    "gossip": TABLE | {"mode": "decentralized", "algorithm.kind": "async-gossip"},
    "allreduce": TABLE | {"mode": "decentralized", "algorithm.kind": "allreduce"},
    "vertical": TABLE | {"mode": "vertical"},
}
OWN_CODE = """
from tests.support.toy import Toy
import fednode

def learner(node): return Toy(node, size=300)
def other_learner(node): return Toy(node, size=7)
def metric(outputs, targets): return 1
class Scaled(fednode.Algorithm):
    def step(self, step): return step.mean * self.options.get("by", 1)
"""

IMAGES = {"data.source": "images"}
FAST = {"nodes": "1", "device": "server"}
FAULTY = {"faults.dropout": 0.5}
SLOW = {"faults.groups": [{"nodes": "1", "stragglers": {"slowdown": 1, "delay": 0.2}}], "rounds": 8}
AWAY = {"faults.partitions": [{"nodes": "1", "round": 2, "seconds": 3}]}
LINKED = {"faults.latency": 0.01}
LONG = {"faults.stragglers.delay": 1, "rounds": 6, **LINKED}


def of(section, kind, **more):
    return {f"{section}.kind": kind} | {f"{section}.{key}": value for key, value in more.items()}


# Each key's new value, and the settings under which it comes into play.
CHANGES = {
    "mode": ("decentralized", {"mode": "horizontal"}),
    "seed": (1, {"faults.dropout": 0.3}),
    "nodes": (3, {}),
    "rounds": (2, {}),
    "task": ("regression", {}),
    "learner": ("own.py:other_learner", {}),
    "weighting": ("examples", {"weighting": "uniform", "data.partition": "quantity"}),
    "baseline": ("alone", {}),
    "fleet.device.speed": ([{"device": {"speed": 5}}], {}),
    "fleet.nodes": ([{"nodes": "2", "device": "pi4"}, FAST], {"fleet": [{"nodes": "1", "device": "pi4"}, FAST]}),
    "fleet.share": ([{"share": 0.5, "link": "3g"}], {"fleet": [{"share": 0, "link": "3g"}]}),
    **{
        f"fleet.link.{key}": ([{"link": {"latency": 0.01, key: 0.3}}], {"fleet": [{"link": {"latency": 0.01}}]})
        for key in ("up", "down", "latency", "loss")
    },
    "data.source": ("other.csv", {}),
    "data.test": ("other.csv", {}),
    "data.label": ("b", {}),
    "data.classes": ([2, 1, 0], {}),
    "data.ignore": ("b", {}),
    "data.categorical": ("b", {}),
    "data.numeric": ("id", {"data.source": "ids.csv"}),
    "data.missing": ("mean", {"data.source": "gaps.csv", "data.missing": "drop"}),
    "data.decimal": (",", {"data.source": "marks.csv", "data.decimal": ".", "data.normalize": False, "train.lr": 1e-9}),
    "data.encoding": ("cp1252", {"data.source": "latin.csv"}),
    "data.sheet": ("two", {"data.source": "book.xlsx", "data.sheet": "one"}),
    "data.window.length": (2, {}),
    "data.window.stride": (1, {"data.window.length": 2}),
    "data.image_size": (6, IMAGES),
    "data.augment": (True, IMAGES),
    "data.normalize": (False, {}),
    "data.samples_per_node": (9, {}),
    "data.holdout.fraction": (0.5, {}),
    "data.holdout.by": ("last", {}),
    "data.partition.kind": ("sorted", {}),
    "data.partition.per_node": (1, of("data.partition", "shards")),
    "data.partition.alpha": (9, of("data.partition", "dirichlet")),
    "data.partition.name": ("c", of("data.partition", "column", name="b")),
    "data.partition.path": ("odd.json", of("data.partition", "file", path="even.json")),
    "model.kind": ("linear", {}),
    "model.hidden": ([30], {}),
    "model.padding": (3, IMAGES | of("model", "lenet")),
    "model.weights": ("start", {}),
    "model.fresh": ("3", {"model.weights": "start"}),
    "model.frozen": ("3", {}),
    "model.local": ("3", {}),
    "train.epochs": (2, {}),
    "train.steps": (7, {}),
    "train.batch_size": (9, {}),
    "train.lr": (0.01, {}),
    "train.momentum": (0.5, {}),
    "train.weight_decay": (0.1, {}),
    "train.optimizer": ("adam", {}),
    "train.loss": ("nll", {}),
    "train.metrics": ("own.py:metric", {}),
    "train.schedule.kind": ("cosine", {}),
    "train.schedule.warmup": (2, {}),
    "train.schedule.every": (1, of("train.schedule", "step")),
    "train.schedule.factor": (0.5, of("train.schedule", "step", every=1)),
    "train.schedule.decay": (0.5, of("train.schedule", "exponential")),
    "train.schedule.rounds": (9, of("train.schedule", "cosine")),
    "train.schedule.min_lr": (0.02, of("train.schedule", "cosine")),
    "round.fraction": (0.5, {}),
    "round.over_select": (2, {"round.fraction": 0.5}),
    "round.min_nodes": (3, FAULTY),
    "round.retries": (0, {"train.lr": 1e30}),
    "round.deadline": (0.003, SLOW),
    "round.grace": (0, AWAY | LONG),
    "round.max_examples": (5, {}),
    "evaluate.every": (2, {}),
    "evaluate.unmixed": (False, {}),
    "stop.metric": ("absent", {}),
    "stop.goal": ("max", {"stop.metric": "loss", "stop.goal": "min"}),
    "stop.target": (99, {"stop.metric": "loss"}),
    "stop.patience": (1, {"stop.metric": "loss", "train.lr": 0, "rounds": 8}),
    "algorithm.kind": ("median", {"weighting": "uniform"}),
    "algorithm.mu": (1, of("algorithm", "fedprox") | {"train.epochs": 2}),
    "algorithm.lr": (0.5, of("algorithm", "fedavgm")),
    "algorithm.momentum": (0.5, of("algorithm", "fedavgm")),
    **{f"algorithm.{key}": (0.5, of("algorithm", "fedadam")) for key in ("beta1", "beta2", "tau")},
    "algorithm.buffer": (3, of("algorithm", "fedbuff")),
    "algorithm.exponent": (2, of("algorithm", "fedasync")),
    "algorithm.max_staleness": (0, of("algorithm", "fedasync")),
    "algorithm.trim": (0, of("algorithm", "trimmed-mean")),
    "algorithm.faulty": (0, of("algorithm", "krum")),
    "algorithm.keep": (1, of("algorithm", "krum")),
    "algorithm.strength": (1, of("algorithm", "exact-diffusion")),
    "algorithm.options": ({"by": 0.5}, of("algorithm", "own.py:Scaled")),
    "privacy.clip": (0.01, PRIVACY),
    "privacy.noise": (0.1, PRIVACY),
    "privacy.epsilon": (9, {"privacy.noise": None, "privacy.epsilon": 5, "privacy.repeatable": True}),
    "privacy.delta": (0.1, PRIVACY),
    "privacy.where": ("node", PRIVACY),
    "privacy.repeatable": (False, PRIVACY),
    "topology.kind": ("star", {}),
    "topology.degree": (2, of("topology", "random-regular")),
    "topology.hub": ("2", of("topology", "star")),
    "topology.rows": (3, of("topology", "torus") | {"nodes": 6}),
    "topology.edges": ([[0, 2], [2, 1], [1, 3]], of("topology", "edges", edges=[[0, 1], [1, 2], [2, 3]])),
    "vertical.id": ("id", {"data.source": "ids.csv"}),
    "vertical.columns": ({"0": ["e"], "1": ["c"], "2": ["b"], "3": ["a", "d"]}, {}),
    "vertical.embedding": (3, {}),
    "vertical.top": ([9], {}),
    "codec.kind": ("float16", {}),
    "codec.step": (1, of("codec", "quantized")),
    "codec.fraction": (0.5, of("codec", "topk")),
    "faults.dropout": (0.5, {}),
    "faults.downtime": (2, FAULTY | LONG),
    "faults.attack.kind": ("sign-flip", {}),
    "faults.attack.factor": (2, of("faults.attack", "scale")),
    "faults.churn.up": (0.3, {"faults.churn.down": 0.1, **LINKED}),
    "faults.churn.down": (0.2, {"faults.churn.up": 0.3, "faults.churn.down": 0.1, **LINKED}),
    "faults.stragglers.chance": (0.1, {"faults.stragglers.delay": 1}),
    "faults.stragglers.slowdown": (9, {"faults.stragglers.chance": 1}),
    "faults.stragglers.delay": (1, {"faults.stragglers.chance": 1}),
    **{f"faults.{key}": (0.3, LINKED) for key in ("latency", "jitter", "bandwidth", "loss", "duplicate", "reorder")},
    "faults.groups.nodes": ([{"nodes": "1", "dropout": 0.5}], {"faults.groups": [{"dropout": 0.5}]}),
    "faults.groups.share": ([{"share": 0.5, "dropout": 0.5}], {"faults.groups": [{"dropout": 0.5}]}),
    **{
        f"faults.{section}.{key}": ([entry | {key: 2}], {f"faults.{section}": [entry], "round.grace": 0.5, **LONG})
        for section, entry in {
            "schedule": {"node": 1, "rounds": 1},
            "partitions": {"nodes": 1, "round": 1, "seconds": 1},
        }.items()
        for key in entry
    },
}
IN_LISTS = ("fleet", "faults.groups", "faults.schedule", "faults.partitions")
# These act on processes and connections, and the scenarios with real ones test them.
OF_REAL_RUNS = {
    *("name", "device", "engine", "train.threads", "data.path"),
    *(f"round.{key}" for key in ("wait_for", "rejoin", "patience", "keepalive")),
}


def keys_of(annotation, key=""):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        return {inner for name, field in fields for inner in keys_of(field.annotation, f"{key}.{name}".lstrip("."))}
    found = {inner for part in getattr(annotation, "__args__", ()) for inner in keys_of(part, key)} - {key}
    return found or {key}


def test_no_key_is_left_out():
    in_groups = tuple(f"faults.groups.{key}" for key in NodeFaults.model_fields)
    assert {key for key in keys_of(Config) if not key.startswith(in_groups)} == CHANGES.keys() | OF_REAL_RUNS


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    import pandas as pd

    folder, random = tmp_path_factory.mktemp("keys"), np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(4, size=(200, 5)), columns=list("abcde"))
    frame["label"] = (frame.a + frame.d) // 3
    table, other = frame[:100], frame[100:]
    table.to_csv(folder / "table.csv", index=False)
    other.to_csv(folder / "other.csv", index=False)
    table.to_csv(folder / "ids.csv", index_label="id")
    table.assign(a=table.a.where(table.index > 9)).to_csv(folder / "gaps.csv", index=False)
    table.assign(a=[f"{value + 1},500" for value in table.a]).to_csv(folder / "marks.csv", index=False, sep=";")
    table.rename(columns={"a": "é"}).to_csv(folder / "latin.csv", index=False, encoding="cp1252")
    with pd.ExcelWriter(folder / "book.xlsx") as book:
        table.to_excel(book, sheet_name="one", index=False)
        other.to_excel(book, sheet_name="two", index=False)
    for name, rows in (("even", np.arange(0, 96, 2)), ("odd", np.arange(1, 96, 2))):
        (folder / f"{name}.json").write_text(json.dumps(rows.reshape(4, -1).tolist()))
    for number in range(20):
        (folder / f"images/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(12, 12), dtype=np.uint8)).save(
            folder / f"images/{number % 2}/{number}.png"
        )
    (folder / "own.py").write_text(OWN_CODE)
    fednode.simulate(TABLE | {"data.source": folder / "table.csv"}, rounds=1, out=folder / "start", progress=False)
    return folder


@pytest.mark.parametrize("way", WAYS)
def test_a_key_has_an_effect_wherever_it_is_accepted(files, monkeypatch, tmp_path, way):
    monkeypatch.chdir(files)
    folders = (tmp_path / str(number) for number in count())

    @cache
    def outcome(settings):
        try:
            result = fednode.simulate(json.loads(settings), out=next(folders), progress=False)
        except fednode.FednodeError as error:
            return type(error).__name__, str(error)
        events = map(json.loads, (result.path / "events.jsonl").read_text().splitlines())
        happened = [event | {"time": 0} for event in events if event["event"] != "overview"]
        models = [file for file in sorted(result.path.rglob("*.safetensors")) if file.parent.name != "checkpoint"]
        return "finished", happened, [file.read_bytes() for file in models]

    idle, effective = [], 0
    for key, (value, setting) in CHANGES.items():
        before = merge(nest({"nodes": 4, "rounds": 3} | WAYS[way]), nest(setting))
        place = next((section for section in IN_LISTS if key.startswith(f"{section}.")), key)
        if (changed := outcome(json.dumps(merge(before, nest({place: value})))))[0] != "UsageError":
            effective += 1
            idle += [key] * (changed == outcome(json.dumps(before)))
    assert idle == ["round.deadline"] * (way == "gossip")  # There it only tells a real broker when chunks expire.
    assert effective > 40
