import json

import numpy as np
import pytest

import fednode
from fednode.algorithms.privacy import Mechanism, epsilon_of
from fednode.schemas.config import Config
from tests.support.lab import Results

SIZE = 40_000


class Push:
    """Node 0 moves the first weight far past the clip, and the others move the second a little."""

    def __init__(self, node):
        self.node = node

    def initial_weights(self):
        return {"w": np.zeros(SIZE)}

    def fit(self, weights, context):
        weights["w"][:2] += (100, 0) if self.node == "0" else (0, 0.5)
        return fednode.Fit(weights, 1 + 1000 * int(self.node), {"loss": 7})


def private(out, privacy, **settings):
    return fednode.simulate(
        {"nodes": 8, "rounds": 1} | settings, learner=Push, privacy=privacy, out=out, progress=False
    )


def test_the_budget_is_that_of_the_opacus_reference():
    assert epsilon_of(0.04, 1.5, 2250, 1e-5) == pytest.approx(7.329, abs=1e-3)


def test_a_target_epsilon_is_met_and_not_wasted():
    mechanism = Mechanism(Config.model_validate({"privacy": {"epsilon": 3}, "round": {"fraction": 0.1}, "rounds": 100}))
    assert 2.98 < mechanism.epsilon(100) <= 3


def test_updates_are_clipped_and_share_a_fixed_denominator_under_dropout(tmp_path):
    result = private(
        tmp_path,
        {"clip": 2, "noise": 1e-6, "repeatable": True},
        rounds=30,
        round={"fraction": 0.25},
        faults={"dropout": 0.3},
    )
    run = Results(tmp_path)
    counted = [node for event in run.events("round") for node in event["aggregated"]]
    np.testing.assert_allclose(
        result.weights["w"][:2], [2 * counted.count("0") / 2, 0.5 * (len(counted) - counted.count("0")) / 2], atol=1e-3
    )
    assert len(set(run.column("selected"))) > 2
    assert 0 in run.column("aggregated")
    assert not run.events("retried")


@pytest.mark.parametrize(("where", "spread"), [("coordinator", 3 * 2 / 8), ("node", 3 * 2 / 8**0.5)])
def test_noise_has_its_stated_size_and_does_not_follow_from_the_seed(tmp_path, where, spread):
    one, other = (private(tmp_path / name, {"clip": 2, "noise": 3, "where": where}) for name in "ab")
    assert one.weights["w"][2:].std() == pytest.approx(spread, rel=0.03)
    assert abs(np.corrcoef(one.weights["w"], other.weights["w"])[0, 1]) < 0.04
    assert one.summary.epsilon == one.history[0]["epsilon"] == epsilon_of(1, 3, 1, 1e-5)
    assert (one.history[0]["train_loss"] is None) == (where == "node")


def test_repeatable_noise_repeats_and_a_budget_cannot_be_stretched_by_resuming(tmp_path):
    privacy = {"epsilon": 5, "repeatable": True}
    assert (
        private(tmp_path / "a", privacy).summary.model_sha256 == private(tmp_path / "b", privacy).summary.model_sha256
    )
    with pytest.raises(fednode.UsageError, match="rounds was 1"):
        fednode.simulate(learner=Push, nodes=8, rounds=2, privacy=privacy, out=tmp_path / "a", resume=True)


def test_buffers_that_would_go_without_noise_are_refused(tmp_path):
    class Counting(Push):
        buffers = ("w",)

    with pytest.raises(fednode.UsageError, match="buffer 'w'"):
        fednode.simulate(learner=Counting, privacy={"noise": 1}, out=tmp_path / "out")


def test_the_broker_is_not_told_who_was_chosen_and_the_budget_goes_on_after_a_resume(lab):
    broker = lab.broker()
    watcher = broker.client("fednode/demo/coordinator/report", "fednode/demo/coordinator/progress")
    config = lab.config(nodes=3, rounds=2, privacy={"noise": 1}, round={"fraction": 0.9})
    lab.run("run", config, "--broker", broker.url, out="out", toy={"seconds": 0.3})
    run = lab.run("run", config, "--broker", broker.url, "--set", "rounds=3", "--resume", out="out")
    assert run.column("epsilon", float) == [epsilon_of(0.9, 1, rounds, 1e-5) for rounds in (1, 2, 3)]
    told = [json.loads(line) for _, payload in watcher.heard for line in payload.splitlines()]
    assert any(message.get("epsilon") for message in told)
    assert not any(
        message.get(key)
        for message in told
        if message["round"]
        for key in ("waiting_for", "nodes", "aggregated", "node")
    )


def test_a_private_run_in_which_every_node_diverges_fails(tmp_path):
    with pytest.raises(fednode.RunError, match="no node could train in 2 rounds"):
        fednode.simulate(nodes=2, rounds=2, train={"lr": 1e30}, privacy={"noise": 1}, out=tmp_path, progress=False)
