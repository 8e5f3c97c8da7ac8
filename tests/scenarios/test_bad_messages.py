"""A broken device, played by a plain MQTT client that follows the protocol page."""

import hashlib
import json
import struct
from itertools import count

import numpy as np
import zstandard

from tests.support import oracle
from tests.support.lab import hold


def raw(*values):
    data = np.float32(values).tobytes()
    return struct.pack("<BI", 0, len(data)) + data


def bomb():
    packed = zstandard.compress(bytes(4_000_000))
    return struct.pack("<BIB", 2, 1, 0) + struct.pack("<BI", 1, len(packed)) + packed


GOOD = raw(1, 2, 3, 4, 5)
BAD_UPDATES = [
    ("corrupt", {"blob": raw(1)}),
    ("truncated", {"blob": GOOD[:-3]}),
    ("oversized", {"blob": bomb()}),
    ("oversized", {"blob": bytes(50_000)}),
    ("diverged", {"blob": raw(1, 2, np.nan, 4, 5)}),
    ("diverged", {"blob": raw(1, 2, np.inf, 4, 5)}),
    ("absurd", {"examples": 10**12}),
]


class Device:
    def __init__(self, broker, node):
        self.node, self.serials = node, count()
        self.client = broker.client(f"fednode/demo/coordinator/{node}/+/+/+", on_message=self.on_message)
        self.announce()

    def announce(self, **more):
        status = {"v": 1, "role": "client", "state": "online", "instance": "abc", "serial": next(self.serials), **more}
        self.client.publish(f"fednode/demo/{self.node}/status", json.dumps(status), qos=1, retain=True)

    def send(self, run, round_, kind, payload):
        self.client.publish(f"fednode/demo/{self.node}/coordinator/{run}/{round_}/{kind}", payload, qos=1)

    def update(self, ticket, blob=GOOD, examples=10):
        manifest = {"size": len(blob), "sha256": hashlib.sha256(blob).hexdigest()}
        body = {"kind": "update", "ticket": ticket, "examples": examples}
        return (
            json.dumps({"v": 1, "id": f"abc.{next(self.serials)}", "body": body, "blob": manifest}).encode()
            + b"\n"
            + blob
        )

    def on_message(self, _client, message):
        *_, run, round_, kind = message.topic.split("/")
        if kind not in ("plan", "task"):
            return
        envelope = json.loads(message.payload.partition(b"\n")[0])
        self.send(run, round_, "ack", json.dumps({"v": 1, "id": envelope["id"]}))
        if kind == "plan":
            self.announce(plan=envelope["body"]["plan"])
        elif not envelope["again"]:
            self.on_task(run, int(round_), envelope["body"]["ticket"])

    def on_task(self, run, round_, ticket):
        self.send(run, round_, "update", self.update(ticket))


class BrokenDevice(Device):
    def on_task(self, run, round_, ticket):
        if round_ == 1:
            good, late = self.update(ticket), self.update("abc.999")
            for payload in (b"\xff\x00", b"[" * 20_000, good[:-1], good[:-1] + b"?", bytes(200_000), late, late):
                self.send(run, round_, "update", payload)
            self.send("dead", round_, "update", self.update(ticket))
            self.send(run, round_, "update", self.update(ticket, examples=-1))
            self.send(run, round_, "update", good.replace(b'"v": 1', b'"v": 2'))
            self.send(run, "x", "update", good)
        self.send(run, round_, "update", self.update(ticket, **BAD_UPDATES[round_ - 1][1]))


def test_a_client_written_from_the_protocol_alone_takes_part(lab):
    broker = lab.broker()
    Device(broker, 0)
    leader = lab.coordinator(lab.config(nodes=1, rounds=2, round={"grace": 0}), broker.url).wait()
    assert leader.model()["w"].tolist() == [1, 2, 3, 4, 5]


def test_bad_messages_are_counted_and_named_and_never_reach_the_model(lab):
    broker, config = lab.broker(), lab.config(nodes=2, rounds=len(BAD_UPDATES), round={"grace": 0})
    BrokenDevice(broker, 1)
    leader, node = lab.coordinator(config, broker.url), lab.join(config, broker.url, 0)
    assert leader.wait().column("aggregated") == [1] * len(BAD_UPDATES)
    oracle.assert_close(node.wait().model()["w"], oracle.fedavg(leader.events()))
    rejected = leader.events("rejected")
    assert {event["sender"] for event in rejected} == {"1"}
    noise = [
        "malformed",
        "malformed",
        "truncated",
        "corrupt",
        "oversized",
        "late",
        "duplicate",
        "other_run",
        *["malformed"] * 3,
    ]
    assert [event["reason"] for event in rejected] == noise + [reason for reason, _ in BAD_UPDATES]
    assert leader.summary["rejected"] == len(rejected)


def test_rubbish_on_any_topic_kills_no_process(lab, mode):
    broker, config = lab.broker(), lab.config(mode=mode, nodes=2, rounds=2)
    leader, nodes = lab.federation(config, broker.url, 2, mode, toy=hold(0, 1))
    lab.held(0, 1)
    client, sender = broker.client(), "coordinator" if leader else "1"
    for topic in ("status", "progress", "0/abc/1/task", "0/abc/1/ack", "0/abc/1/need", "all/abc/1/share"):
        for payload in (b"\x1b[2J", b"{}", b'{"v": 1}', b"null"):
            client.publish(f"fednode/demo/{sender}/{topic}", payload, qos=1).wait_for_publish()
    nodes[0].until(lambda: nodes[0].events("rejected", sender=sender, reason="malformed"))
    lab.open_gate()
    assert all("\x1b" not in node.wait().output for node in nodes)
    assert (leader or nodes[0]).wait().column("round") == [1, 2]


def test_a_chunk_that_was_changed_on_the_broker_is_fetched_again(lab):
    broker, config, toy = lab.broker(), lab.config(nodes=1, rounds=1, codec="none"), {"size": 500_000}
    spoiled = []

    def spoil(client, message):
        if message.topic.endswith(".29") and message.payload and not spoiled:
            spoiled.append(client.publish(message.topic, bytes(len(message.payload)), qos=1, retain=True))

    broker.client("fednode/demo/coordinator/all/+/+/task/+", on_message=spoil)
    leader, node = (
        lab.coordinator(config, broker.url, toy=toy),
        lab.join(config, lab.proxy(broker, mbit=20).url, 0, toy=toy),
    )
    oracle.assert_close(leader.wait().model()["w"], oracle.fedavg(leader.events(), 500_000))
    assert node.wait().events("rejected", reason="corrupt")
