"""Processes, links and brokers that fail for real."""

import time

import pytest

from tests.support import oracle
from tests.support.lab import hold
from tests.support.waiting import wait_until

LARGE = 1_000_000


def finish(leader, nodes):
    """Waits for all, checks the models against the oracle, and returns the events."""
    if leader:
        events = leader.wait().events()
        oracle.assert_close(leader.model()["w"], oracle.fedavg(events, len(leader.model()["w"])))
        for node in nodes:
            node.wait()
        return events
    events = [event for node in nodes for event in node.wait().events()]
    expected = oracle.mixing(events, oracle.ring(len(nodes)), len(nodes[0].model()["w"]))
    for node, process in enumerate(nodes):
        oracle.assert_close(process.model()["w"], expected[str(node)])
    return events


def nobody_missed_a_round(events, count):
    return all(len(event["aggregated"]) == count for event in events if event["event"] == "round")


def test_a_dead_node_is_named_after_the_grace_and_never_waited_for_again(lab, mode):
    broker, config = lab.broker(), lab.config(mode=mode, nodes=3, rounds=5, round={"grace": 1})
    leader, nodes = lab.federation(config, broker.url, 3, mode, toy=hold(2, 2))
    lab.held(2, 2)
    nodes[2].kill()
    killed_at, witness = time.time(), (leader or nodes[0]).wait()
    drops = witness.events("dropped", node="2", reason="offline")
    assert drops[0]["round"] == 2
    assert drops[0]["time"] - killed_at >= 0.9
    assert "node 2 went offline" in witness.output
    assert [len(event["aggregated"]) for event in witness.events("round")] == [3, 2, 2, 2, 2]
    if leader:
        finish(leader, nodes[:2])


def test_a_killed_node_that_resumes_within_the_grace_changes_nothing(lab, mode):
    broker, config = lab.broker(), lab.config(mode=mode, nodes=3, rounds=5, round={"grace": 60})
    leader, nodes = lab.federation(config, broker.url, 3, mode, toy=hold(1, 3, size=50_000))
    lab.held(1, 3)
    nodes[1].kill()
    lab.open_gate()
    nodes[1] = nodes[1].resumed()
    assert nobody_missed_a_round(finish(leader, nodes), 3)
    assert broker.chunks() == []


def test_nodes_wait_for_a_killed_coordinator_to_return(lab):
    broker, config = lab.broker(), lab.config(nodes=2, rounds=5)
    leader, nodes = lab.federation(config, broker.url, 2, toy=hold(1, 3, size=50_000))
    lab.held(1, 3)
    leader.kill()
    lab.open_gate()
    nodes[0].says("Waiting for the coordinator to come online")
    leader = leader.resumed()
    assert nobody_missed_a_round(finish(leader, nodes), 2)
    assert leader.column("round") == [1, 2, 3, 4, 5]
    assert broker.chunks() == []


def test_a_cut_link_resumes_its_transfer(lab):
    broker, config = lab.broker(), lab.config(nodes=1, rounds=1, codec="none", round={"grace": 60})
    proxy = lab.proxy(broker, mbit=40)
    leader, node = (
        lab.coordinator(config, broker.url, toy={"size": LARGE}),
        lab.join(config, proxy.url, 0, toy={"size": LARGE}),
    )
    for direction in ("down", "up"):
        node.until(lambda direction=direction: proxy.bytes[direction] > 2 * LARGE)
        proxy.cut()
    finish(leader, [node])
    assert len(node.events("trained")) == 1
    assert proxy.connections == 3
    assert proxy.bytes["up"] < 1.3 * 4 * LARGE


def test_a_broker_that_restarts_mid_transfer_changes_nothing(lab, mode):
    broker, config = lab.broker(), lab.config(mode=mode, nodes=3, rounds=2)
    proxy, toy = lab.proxy(broker, mbit=80), {"size": LARGE}
    leader, nodes = lab.federation(config, proxy.url, 3, mode, toy=toy)
    for passed in (2 * LARGE, 14 * LARGE):
        nodes[0].until(lambda passed=passed: proxy.bytes["up"] > passed)
        broker.kill()
        broker.start()
    assert nobody_missed_a_round(finish(leader, nodes), 3)
    assert broker.chunks() == []


def test_a_silent_link_is_found_by_keepalive_while_long_training_costs_no_connection(lab):
    broker, config = lab.broker(), lab.config(nodes=2, rounds=1, round={"grace": 0, "keepalive": 2})
    silent, busy = lab.proxy(broker), lab.proxy(broker)
    leader = lab.coordinator(config, broker.url)
    nodes = [lab.join(config, proxy.url, node, toy=hold(node, 1)) for node, proxy in enumerate((silent, busy))]
    lab.held(0, 1)
    lab.held(1, 1)
    silent.silent = True
    leader.until(lambda: leader.events("dropped", node="0", reason="offline"))
    nodes[0].says("Lost the broker")
    lab.open_gate()
    finish(leader, nodes[1:])
    assert leader.events("round")[0]["aggregated"] == ["1"]
    assert busy.connections == 1


def test_a_live_node_is_waited_for_until_the_deadline(lab, mode):
    config = lab.config(mode=mode, nodes=3, rounds=1, round={"deadline": 2, "grace": 0})
    leader, nodes = lab.federation(config, lab.broker().url, 3, mode, toy=hold(1, 1))
    witness = leader or nodes[0]
    late = witness.until(lambda: witness.events("dropped", node="1", reason="deadline"))[0]
    assert late["time"] - witness.events("began")[0]["time"] >= 2
    assert sorted(witness.wait().events("round")[0]["aggregated"]) == ["0", "2"]


def test_a_late_joiner_gets_the_current_model(lab):
    broker, config = lab.broker(), lab.config(nodes="open", rounds=4, round={"wait_for": 1})
    leader, first = lab.coordinator(config, broker.url), lab.join(config, broker.url, 0, toy=hold(0, 2))
    lab.held(0, 2)
    watcher = broker.client("fednode/demo/7/status")
    late = lab.join(config, broker.url, 7)
    late.until(lambda: any(b'"plan"' in payload for _, payload in watcher.heard))
    lab.open_gate()
    finish(leader, [first, late])
    assert leader.column("aggregated") == [1, 1, 2, 2]


def test_a_peer_that_returns_many_rounds_behind_catches_up(lab):
    broker, config = lab.broker(), lab.config(mode="decentralized", nodes=3, rounds=14, round={"grace": 0.2})
    toy = {"misbehave": "hold", "rounds": [10]}
    peers = [lab.join(config, broker.url, node, toy=hold(2, 2) if node == 2 else toy) for node in range(3)]
    lab.held(2, 2)
    peers[2].kill()
    lab.held(0, 10)
    lab.held(1, 10)
    peers[2] = lab.start("join", config, "--broker", broker.url, "--node", 2, "--resume", out="node-2")
    peers[2].says("caught up")
    lab.open_gate()
    finish(None, peers)
    assert peers[2].column("round")[-5:] == [10, 11, 12, 13, 14]
    assert len(peers[0].events("round", round=14)[0]["aggregated"]) == 3
    replayed = lab.run("simulate", *(part for node in range(3) for part in ("--replay", f"node-{node}")), out="replay")
    for node, peer in enumerate(peers):
        assert replayed.model(f"nodes/{node}")["w"].tobytes() == peer.model()["w"].tobytes()


def test_a_replay_repeats_a_real_runs_drops_and_reaches_its_model(lab):
    config = lab.config(nodes=4, rounds=5, round={"grace": 0, "fraction": 0.5, "over_select": 2})
    leader, nodes = lab.federation(config, lab.broker().url, 4, toy={"misbehave": "hold", "rounds": [3]})
    lab.held(0, 3)
    nodes[0].kill()
    lab.open_gate()
    replayed = lab.run("simulate", "--replay", leader.wait().path, out="replay")
    assert replayed.sha == leader.sha
    assert replayed.column("selected") == leader.column("selected")
    assert leader.column("aggregated") == [2] * 5


@pytest.mark.parametrize(
    ("twin", "named"), [("node", "node '0' is already online"), ("coordinator", "already has a coordinator")]
)
def test_a_twin_is_refused_and_the_first_goes_on(lab, twin, named):
    broker, config = lab.broker(), lab.config(nodes=1, rounds=2, round={"grace": 0})
    leader, nodes = lab.federation(config, broker.url, 1, toy=hold(0, 1))
    lab.held(0, 1)
    command = ("join", "--node", 0) if twin == "node" else ("coordinator",)
    assert named in lab.run(*command, config, "--broker", broker.url, out="twin", status=2).output
    lab.open_gate()
    finish(leader, nodes)
    assert not leader.events("dropped")


def test_a_second_run_on_one_broker_ignores_the_firsts_leftovers(lab, mode):
    broker, config = lab.broker(), lab.config(mode=mode, nodes=3, rounds=3)
    first = lab.start("run", config, "--broker", broker.url, out="first", toy=hold(1, 2, size=50_000))
    lab.held(1, 2)
    family = first.family()
    first.kill()
    wait_until(lambda: not any(process.is_running() and process.status() != "zombie" for process in family))
    second = lab.run("run", config, "--broker", broker.url, out="second", toy={"size": 50_000})
    assert second.sha == lab.run("simulate", config, out="simulated", toy={"size": 50_000}).sha
    assert broker.chunks() == []


def test_if_every_nodes_code_raises_the_run_fails_and_shows_the_errors(lab, mode):
    run = lab.run("run", lab.config(mode=mode, nodes=2, rounds=3), out="out", toy={"misbehave": "raise"}, status=1)
    for node in range(2):
        assert f"ZeroDivisionError: node {node} cannot count (toy.py, line" in run.summary["error"]
    assert run.summary["status"] == "failed"
    assert not (run.path / "model.safetensors").exists()


def test_injected_faults_act_on_the_real_connection(lab):
    broker = lab.broker()
    proxy = lab.proxy(broker)
    faults = {"schedule": [{"node": 0, "rounds": [2]}], "partitions": [{"nodes": [1], "round": 3, "seconds": 0.3}]}
    faults |= {"latency": 0.01, "jitter": 0.01, "bandwidth": 50, "loss": 0.02, "duplicate": 1, "reorder": 0.1}
    config = lab.config(nodes=2, rounds=3, faults=faults, round={"grace": 30})
    run = lab.run("run", config, "--broker", proxy.url, out="out", toy={"size": 50_000})
    assert run.column("aggregated") == [2, 1, 2]
    assert proxy.connections == 5
    assert min(run.column("seconds", float)) > 0.04
    assert run.events("rejected", reason="duplicate")
    oracle.assert_close(run.model()["w"], oracle.fedavg(run.events(), 50_000))
