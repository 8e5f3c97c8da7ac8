"""The roles' rules, one at a time, on the virtual clock."""

from itertools import pairwise

import numpy as np
import pytest

from fednode.roles import canvass
from tests.support import oracle
from tests.support.mayhem import Mayhem, SlowHost

SLOW_NODE = {"groups": [{"nodes": [1], "stragglers": {"delay": 100}}]}


def world(mode="horizontal", nodes=3, rounds=3, toy=None, **settings):
    return Mayhem({"mode": mode, "nodes": nodes, "rounds": rounds, **settings}, **(toy or {}))


def counts(played, by="coordinator"):
    return [len(event["aggregated"]) for event in played.of_kind("round", by=by)]


def leader(mode):
    return "coordinator" if mode == "horizontal" else "0"


def test_a_round_goes_on_within_a_second_of_the_grace_and_pays_it_once(mode):
    played = world(mode, rounds=5, round={"grace": 7}, faults=SLOW_NODE)
    played.at(10, played.crash, "1")
    ends = [event["time"] for event in played.play().of_kind("round", by=leader(mode))]
    assert 17 <= ends[0] < 18
    assert ends[-1] < 19


def test_grace_and_deadline_stand_still_while_the_broker_is_away(mode):
    played = world(mode, rounds=1, round={"deadline": 120, "grace": 1}, faults=SLOW_NODE)
    played.at(10, played.restart_broker, 500)
    assert counts(played.play(), leader(mode)) == [3]


def test_a_broker_that_never_returns_fails_the_run(mode):
    played = world(mode, round={"patience": 50}, faults=SLOW_NODE)
    played.at(10, played.restart_broker, 10**6)
    assert "out of reach for 50 s" in str(played.play().outcomes[leader(mode)].error)


def test_a_peer_held_up_by_a_slow_neighbour_is_not_itself_counted_late():
    played = world("decentralized", nodes=5, round={"deadline": 10}, faults=SLOW_NODE).play()
    assert {event["node"] for event in played.of_kind("dropped", reason="deadline")} == {"1"}


def test_in_asynchronous_gossip_a_slow_peer_holds_nobody_up():
    played = world("decentralized", nodes=4, rounds=10, algorithm="async-gossip", faults=SLOW_NODE).play()
    assert played.of_kind("round", by="0", round=10)[0]["time"] < 10
    assert max(counts(played, "0")) > 1
    assert played.outcomes["1"].status == "finished"


def test_an_all_reduce_closes_its_ring_around_a_lost_peer():
    played = world("decentralized", nodes=4, algorithm="allreduce", faults=SLOW_NODE, toy={"stateful": False})
    played.at(10, played.crash, "1")
    assert counts(played.play(), "0") == [3, 3, 3]
    for node in "023":
        oracle.assert_close(
            played.outcomes[node].model["w"], oracle.fedavg(played.of_kind("round", by="0"), stateful=False)
        )


def test_over_selection_takes_the_first_to_answer():
    played = world(nodes=4, round={"fraction": 0.75, "over_select": 1.3}, faults=SLOW_NODE).play()
    assert [event["aggregated"] for event in played.of_kind("round")] == [["0", "2", "3"]] * 3
    assert len(played.of_kind("dropped", node="1", reason="surplus")) == 3


def test_a_thin_round_leaves_the_model_and_the_nodes_state_and_is_tried_again():
    played = world(round={"min_nodes": 3}, faults={"schedule": [{"node": 2, "rounds": [2]}]}).play()
    assert [(event["round"], event["detail"]) for event in played.of_kind("retried")] == [
        (2, "2 usable updates, where round.min_nodes is 3")
    ]
    assert counts(played) == [3, 3, 3]
    oracle.assert_close(played.outcomes["coordinator"].model["w"], oracle.fedavg(played.events))


def test_retries_are_bounded(mode):
    played = world(
        mode, round={"min_nodes": 3, "retries": 2}, toy={"misbehave": "raise", "nodes": ["1"]}, rounds=9
    ).play()
    assert "failed 3 times" in str(played.outcomes[leader(mode)].error)


def test_waiting_for_nodes_to_come_online_uses_no_retry():
    played = world(round={"min_nodes": 3, "retries": 1}, faults=SLOW_NODE, rounds=1)
    played.at(10, played.crash, "1", 500)
    assert counts(played.play()) == [3]


@pytest.mark.parametrize("flaw", ["nan", "huge", "shape", "raise", "boast"])
def test_a_flawed_node_is_named_and_reaches_nobodys_model(mode, flaw):
    played = world(mode, toy={"misbehave": flaw, "nodes": ["1"], "rounds": [2]}).play()
    assert counts(played, leader(mode)) == [3, 2, 3]
    assert played.of_kind("dropped", by=leader(mode), node="1", round=2)[0]["detail"]
    expected = (
        oracle.fedavg(played.events) if mode == "horizontal" else oracle.mixing(played.events, oracle.ring(3))["0"]
    )
    oracle.assert_close(played.outcomes[leader(mode)].model["w"], expected)


def test_round_one_waits_for_as_many_nodes_as_asked(mode):
    played = world(mode, rounds=2, round={"wait_for": 2}).play(late={"2": 1000})
    assert counts(played, leader(mode)) == [2, 2]


def test_early_answers_past_the_memory_budget_are_spilled(monkeypatch):
    spilled = []
    monkeypatch.setattr(canvass, "WAITING_BUDGET_BYTES", 6000)
    monkeypatch.setattr(SlowHost, "spill", lambda host, blob: host.compute(lambda: spilled.append(blob) or blob))
    played = world(nodes=5, rounds=1, codec="none", faults=SLOW_NODE, toy={"size": 1000}).play()
    assert len(spilled) >= 2
    oracle.assert_close(played.outcomes["coordinator"].model["w"], oracle.fedavg(played.events, 1000))


@pytest.mark.parametrize("codec", ["quantized", "topk", "float16"])
def test_codec_state_survives_a_crash_of_everyone(mode, codec):
    settings = {
        "rounds": 8,
        "codec": codec,
        "toy": {"size": 1000},
        "faults": {"stragglers": {"delay": 1}, "dropout": 0.2},
    }
    unbroken, broken = world(mode, **settings).play(), world(mode, **settings)
    for node in broken.everyone:
        broken.at(4.6, broken.crash, node, 1)
    assert len(broken.play().of_kind("began", by=leader(mode))) == 2
    np.testing.assert_array_equal(broken.outcomes[leader(mode)].model["w"], unbroken.outcomes[leader(mode)].model["w"])


def test_churn_takes_nodes_away_and_brings_them_back():
    faults = {"churn": {"up": 20, "down": 20}, "stragglers": {"delay": 3}}
    played = world(nodes=6, rounds=30, faults=faults, round={"grace": 1}).play()
    present = ["0" in event["aggregated"] for event in played.of_kind("round")]
    assert (False, True) in pairwise(present)
    assert present == [
        "0" in event["aggregated"]
        for event in world(nodes=6, rounds=30, faults=faults, round={"grace": 1}).play().of_kind("round")
    ]


def test_a_dead_predecessors_status_that_a_bridge_hands_on_is_not_taken_for_a_twin():
    played = world(faults=SLOW_NODE)
    stale = b'{"v": 1, "role": "client", "state": "online", "instance": "0"}'
    played.at(10, played.broker.publish, "fednode/demo/0/status", stale, True)
    assert counts(played.play()) == [3, 3, 3]
    assert played.outcomes["0"].status == "finished"


@pytest.mark.parametrize("slow", ["up", "down"])
def test_chunks_that_are_only_slow_are_not_sent_twice(slow):
    played = world(nodes=1, rounds=1, codec="none", fleet={"link": {slow: 0.05}}, toy={"size": 100_000})
    chunks, publish = [], played.broker.publish

    def note_chunks(topic, payload, retain):
        if payload and topic.count("/") == 7:
            chunks.append((topic, played.timeline.time))
        publish(topic, payload, retain)

    played.broker.publish = note_chunks
    ended = played.play().of_kind("round")[0]["time"]
    in_round = [topic for topic, time in chunks if time < ended]
    assert len(in_round) == len(set(in_round)) == 14
