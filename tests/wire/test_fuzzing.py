"""Mutations of real traffic and real files reach every parser, and cause nothing worse than a clear error."""

from contextlib import suppress
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from fednode.errors import FednodeError
from fednode.roles.host import Checkpoint
from fednode.runs.checkpoints import load_checkpoints, save_checkpoints
from fednode.schemas.config import Config
from fednode.schemas.messages import Ledger
from fednode.schemas.sharing import adopt_plan
from fednode.wire.depot import MOST_CLEARINGS, Depot
from fednode.wire.letters import Traffic
from tests.support.fuzzing import fuzzed_run, with_flipped_bytes

PEERS = {"mode": "decentralized"}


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


def test_a_plan_of_many_wide_ranges_is_refused_before_they_are_written_out():
    with pytest.raises(FednodeError, match="more than 3,000,000 ids"):
        adopt_plan({"faults": {"groups": [{"nodes": "0-999999"}] * 1000}}, Config())


def test_a_ledger_of_huge_blobs_is_cleared_a_part_at_a_time():
    sent = []
    link = SimpleNamespace(publish=lambda topic, payload, retain, then=None: sent.append((topic, then)))
    store, size = Depot("root", link, None, Traffic()), MOST_CLEARINGS + 5
    store.on_ledger(Ledger(v=1, blobs={"a": size, "b": size}))
    store.on_ready(remembered=True)
    for acknowledged, (_, then) in enumerate(sent):
        assert len(sent) - acknowledged <= MOST_CLEARINGS + 2
        if then:
            then()
    assert {topic for topic, _ in sent} == {"root/ledger"} | {
        f"root/{blob}.{at}" for blob in "ab" for at in range(size)
    }
