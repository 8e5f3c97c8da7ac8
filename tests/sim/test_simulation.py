from functools import partial

import numpy as np
import pytest

import fednode
from fednode.roles import client
from tests.support.lab import Results
from tests.support.toy import Toy, examples_of


@pytest.fixture
def simulate(tmp_path):
    def simulate(*config, **settings):
        return fednode.simulate(*config, out=tmp_path / str(len(list(tmp_path.iterdir()))), progress=False, **settings)

    return simulate


def test_virtual_time_is_the_slowest_nodes_download_training_and_upload(simulate):
    fleet = [
        {"device": {"speed": 1000}, "link": "ethernet"},
        {"nodes": [1], "device": {"speed": 0.1}, "link": {"up": 0.01, "down": 0.1}},
    ]
    result = simulate(learner=partial(Toy, size=250_000), nodes=3, rounds=3, codec="none", fleet=fleet)
    assert result.history[-1]["virtual_seconds"] == pytest.approx(80 + examples_of(1) / 0.1 + 800, rel=0.03)
    assert result.history[-1]["bytes_up"] == pytest.approx(3e6, rel=0.03)
    assert result.summary.bytes_measured
    assert result.summary.virtual_seconds > 3600


def test_bytes_that_were_not_measured_are_marked(simulate):
    result = simulate(learner=Toy, nodes=3, rounds=1)
    assert (result.summary.bytes_measured, result.summary.bytes_up, result.summary.transport) == (
        False,
        60,
        "simulated",
    )


def test_only_chosen_clients_come_into_being(simulate, monkeypatch):
    made, brief = [], client.Client.brief
    monkeypatch.setattr(client.Client, "brief", lambda self, *details: (made.append(self.node), brief(self, *details)))
    simulate(learner=Toy, nodes=20_000, rounds=2, round={"fraction": 0.0005})
    assert len(made) == 20


def test_the_edge_example_stops_at_its_target(simulate):
    result = simulate("edge")
    assert result.history[-2]["accuracy"] < 0.9 <= result.summary.accuracy
    assert Results(result.path).events("dropped", reason="dropout")


def test_patience_ends_a_run_and_the_best_model_is_kept_beside_the_last(simulate):
    result = simulate(learner=Toy, nodes=3, rounds=50, stop={"patience": 3})
    losses = [row["loss"] for row in result.history]
    assert result.summary.best_round == 1 + np.argmin(losses) == len(losses) - 3
    assert np.mean(Results(result.path).model("best")["w"] ** 2) == pytest.approx(min(losses))


def test_baselines_lie_on_either_side_of_the_federation(simulate):
    skewed = {
        "data": {"source": "synthetic", "partition": "sorted"},
        "model": {"hidden": [32]},
        "nodes": 4,
        "rounds": 10,
    }
    alone, federated, pooled = (
        simulate(**skewed, baseline=baseline).summary.accuracy for baseline in ("alone", None, "pooled")
    )
    assert alone + 0.1 < federated < pooled


@pytest.mark.parametrize("codec", ["quantized", "topk", "float16"])
def test_compressed_peers_reach_consensus_after_lost_rounds(simulate, codec):
    class Scatter(Toy):
        def fit(self, weights, context):
            noise = np.random.default_rng(context.seed).normal(size=self.size) * (context.round == 2)
            return fednode.Fit({"w": weights["w"] + noise}, 1)

    faults = {"schedule": [{"node": 0, "rounds": "3-9"}, {"node": 2, "rounds": [5, 20]}]}
    result = simulate(
        learner=partial(Scatter, size=1000),
        mode="decentralized",
        nodes=5,
        rounds=200 if codec == "topk" else 50,
        codec=codec,
        faults=faults,
    )
    exact = simulate(learner=partial(Scatter, size=1000), mode="decentralized", nodes=5, rounds=2)
    for node in range(5):
        np.testing.assert_allclose(Results(result.path).model(f"nodes/{node}")["w"], exact.weights["w"], atol=0.01)


def test_server_optimizers_leave_buffers_alone(simulate):
    class Shrinking:
        buffers = ("variance",)

        def __init__(self, node):
            pass

        def initial_weights(self):
            return {"w": np.ones(1), "variance": np.ones(1)}

        def fit(self, weights, context):
            return fednode.Fit({name: 0.1 * values for name, values in weights.items()}, 1)

    weights = simulate(learner=Shrinking, nodes=2, rounds=2, algorithm="fedavgm").weights
    assert weights["w"] < 0
    assert weights["variance"] == pytest.approx(0.01)


def test_a_robust_rule_holds_where_fedavg_collapses(simulate):
    faults = {
        "groups": [{"nodes": [0], "attack": "label-flip"}, {"nodes": [1], "attack": {"kind": "sign-flip", "factor": 8}}]
    }
    plain, robust = (simulate(rounds=12, faults=faults, algorithm=rule).summary.accuracy for rule in ("fedavg", "krum"))
    assert plain < 0.5 < 0.9 < robust
