"""Real models on real data, through a real broker."""

import hashlib

from tests.support.lab import FASHION_MNIST

FASHION = {
    "data": {"source": "fashion-mnist", "path": FASHION_MNIST, "samples_per_node": 1500},
    "nodes": 4,
    "rounds": 3,
}


def test_the_default_run_learns_digits_and_its_stored_config_repeats_it(lab):
    run = lab.run("run", out="out")
    assert run.summary["accuracy"] >= 0.95
    assert run.summary["transport"] == "mqtt"
    assert run.sha == hashlib.sha256((run.path / "model.safetensors").read_bytes()).hexdigest()
    columns = "round,seconds,selected,aggregated,train_loss,loss,accuracy,accuracy_std,bytes_up,bytes_down"
    assert ",".join(run.rows[0]) == columns
    assert run.column("round") == list(range(1, 21))
    for line in ("digits: horizontal", "round 20/20", "Results are in out"):
        assert line in run.output
    assert lab.run("simulate", "out/config.yaml", "--set", "engine=sequential", out="again").sha == run.sha


def test_a_coordinator_and_four_devices_started_in_any_order_learn_fashion_mnist(lab):
    broker, config = lab.broker(), lab.config(**FASHION, train={"momentum": 0.8})
    data_path = ("--set", f"data.path={FASHION_MNIST}")
    first = lab.start("join", "--broker", broker.url, "--node", 2, *data_path, out="node-2")
    first.says("Waiting for the coordinator")
    leader = lab.coordinator(config, broker.url)
    nodes = [first, lab.join(config, broker.url, 0), lab.join(config, broker.url, 3)]
    leader.says("Waiting for node 1 to join")
    status = lab.run("status", "--broker", broker.url).output
    assert "3 of 3 nodes online" in status
    assert "waiting for 1" in status
    nodes.append(lab.join(config, broker.url, 1))
    assert leader.wait().summary["accuracy"] > 0.6
    assert {node.wait().sha for node in nodes} == {leader.sha}
    assert broker.chunks() == []


def test_four_peers_alone_on_a_ring_learn_fashion_mnist_as_a_simulation_does(lab):
    broker, config = (
        lab.broker(),
        lab.config(**FASHION, mode="decentralized", train={"momentum": 0.8}, engine="sequential"),
    )
    peers = [lab.join(config, broker.url, node) for node in (3, 0)]
    peers[1].says("Waiting for node 1 to join")
    peers += [lab.join(config, broker.url, node) for node in (1, 2)]
    simulated = lab.run("simulate", config, out="simulated")
    for node, peer in zip((3, 0, 1, 2), peers, strict=True):
        assert peer.wait().summary["accuracy"] > 0.55
        assert peer.sha == hashlib.sha256((simulated.path / f"nodes/{node}.safetensors").read_bytes()).hexdigest()
    assert broker.chunks() == []


def test_resnet18_goes_round_four_nodes_through_a_broker_with_default_limits(lab):
    broker = lab.broker("allow_anonymous true")
    data = {"source": "digits", "samples_per_node": 8, "holdout": 0.01}
    run = lab.run("run", lab.config(data=data, model="resnet18", nodes=4, rounds=1), "--broker", broker.url, out="out")
    assert run.column("aggregated") == [4]
    assert run.summary["bytes_down"] > 4 * 35e6
    assert run.model()["bn1.num_batches_tracked"] == 1
    assert broker.chunks() == []
