"""The guides' commands, with every broker and participant at an address of its own."""

import numpy as np
import pytest

from tests.deployment.hosts import Hosts
from tests.deployment.kit import simulated
from tests.support.lab import TOY, hold

pytestmark = pytest.mark.namespaces
QUICK = {"keepalive": 2}


@pytest.fixture
def hosts():
    with Hosts(["main", "site", "leader", "0", "1", "2"]) as hosts:
        yield hosts


def write_readings(path, seed):
    rows = np.random.default_rng(seed).normal(size=(200, 2))
    lines = [f"{heat:.3f},{damp:.3f},{'water' if heat > damp else 'wait'}" for heat, damp in rows]
    path.write_text("\n".join(["heat,damp,action", *lines]))
    return path


def test_devices_with_their_own_data_train_over_mutual_tls_through_a_partition(hosts, kit, lab):
    keys = {"data": {"source": "nodes", "label": "action"}, "model": "linear", "train": {"lr": 0.5}}
    keys |= {"round": {**QUICK, "min_nodes": 3, "grace": 0}, "faults": {"stragglers": {"slowdown": 1, "delay": 0.1}}}
    kit.init(hosts.address["main"], 8883, nodes=3, rounds=12, **keys).broker("add-node", "0-2")
    kit.broker("add-node", "--role", "coordinator")
    devices = [
        kit.join(node, "--data", write_readings(lab.folder / f"{node}.csv", node), config=False, **hosts.on(str(node)))
        for node in range(3)
    ]
    kit.serve(**hosts.on("main"))
    leader = kit.coordinator(**hosts.on("leader"))
    leader.says("round  1/")
    hosts.cut("2")
    devices[2].says("Lost the broker")
    hosts.heal("2")
    assert leader.wait().column("aggregated") == [3] * 12
    assert leader.summary["accuracy"] > 0.9
    assert {device.wait().sha for device in devices} == {leader.sha}


def test_a_federation_spans_two_bridged_brokers_through_a_partition_between_them(hosts, kit, lab):
    kit.init(hosts.address["main"], 8883, nodes=3, rounds=4).broker("add-node", 0)
    kit.broker("add-node", "--role", "coordinator")
    kit.broker("add-site", "north", "--host", hosts.address["site"])
    kit.broker("add-node", "1-2", "--site", "north")
    kit.serve(**hosts.on("main"))
    kit.serve("north", **hosts.on("site"))
    size = {"size": 100_000}
    leader = kit.coordinator(toy=size, **hosts.on("leader"))
    devices = [kit.join(node, toy=size | hold(2, 2), **hosts.on(str(node))) for node in range(3)]
    lab.held(2, 2)
    hosts.cut("main")
    lab.open_gate()
    devices[2].says("round 2  node 2 trained")
    expected = simulated(lab, kit.config, **size).sha
    assert len(leader.rows) == 1
    hosts.heal("main")
    assert {process.wait().sha for process in (leader, *devices)} == {expected}


def test_peers_finish_after_one_of_their_two_brokers_dies(hosts, kit, lab):
    kit.init(hosts.address["main"], 8883, mode="decentralized", nodes=3, rounds=4, round=QUICK)
    kit.broker("add-site", "spare", "--host", hosts.address["site"], "--standby")
    kit.broker("add-node", "0-1")
    kit.broker("add-node", 2, "--site", "spare")
    main = kit.serve(**hosts.on("main"))
    kit.serve("spare", **hosts.on("site"))
    size = {"size": 100_000}
    peers = [
        kit.join(node, "--set", f"learner={TOY}", config=False, toy=size | hold(0, 2), **hosts.on(str(node)))
        for node in range(3)
    ]
    lab.held(0, 2)
    main.kill()
    peers[0].says(f"Connected to mqtts://{hosts.address['site']}")
    lab.open_gate()
    expected = simulated(lab, kit.config, **size)
    for node, peer in enumerate(peers):
        np.testing.assert_array_equal(peer.wait().model()["w"], expected.model(f"nodes/{node}")["w"])
    assert "Lost the broker" not in peers[2].output
