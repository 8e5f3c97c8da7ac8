"""A connection against real brokers, on a loop that the test turns."""

import asyncio
import os
import socket
import time

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from fednode.mqtt import connection, silence
from fednode.mqtt.access import resolve
from fednode.mqtt.dialling import Problem
from fednode.mqtt.failover import Route
from fednode.mqtt.private_broker import password_entry
from fednode.mqtt.workers import Worker


class Line:
    def __init__(self, *urls, **options):
        self.loop, self.notices, self.heard, self.connects = asyncio.SelectorEventLoop(), [], [], 0
        self._dialler, self.error = Worker("connecting", self.loop), None
        broker = resolve(urls, **options).broker
        self.link = connection.Connection(broker, "test", self.loop, self._dialler, self.notices.append)

    def __enter__(self):
        self.link.open(self)
        self.until(lambda: self.connects)
        return self

    def __exit__(self, *_):
        self.link.close(clean=True)
        self._dialler.stop(0)
        self.loop.close()

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert not self.error
            assert time.monotonic() < deadline, self.notices
            self.loop.run_until_complete(asyncio.sleep(0.005))
            self.link.tick()

    def echo(self, payloads):
        self.link.subscribe(["echo"])
        for payload in payloads:
            self.link.publish("echo", payload)
        self.until(lambda: len(self.heard) == len(payloads))
        return self.heard

    def will(self):
        return None

    def on_connect(self):
        self.connects += 1

    def on_disconnect(self):
        pass

    def on_message(self, topic, payload, retained):
        self.heard.append(payload)

    def on_refused(self, error):
        self.error = error


def test_it_fails_over_and_returns_to_the_first_broker(lab, monkeypatch):
    monkeypatch.setattr(connection, "RETURN_SECONDS", 0.1)
    first, second = lab.broker(), lab.broker()
    with Line(first.url, second.url) as line:
        first.kill()
        line.until(lambda: f"Connected to {second.url} again" in line.notices)
        assert line.echo([b"through the second"])
        first.start()
        line.until(lambda: f"Connected to {first.url} again" in line.notices)
        assert line.connects == 3


def test_it_starts_on_the_second_broker_when_the_first_is_down(lab):
    first, second = lab.broker(), lab.broker()
    first.kill()
    with Line(first.url, second.url) as line:
        assert line.notices == [f"Connected to {second.url}"]


def test_hours_of_retries_stay_slow_and_spread_out():
    route, pauses = Route([resolve("localhost").broker]), []
    while sum(pauses) < 12 * 3600:
        assert route.advance(Problem("down"))
        pauses.append(route.pause())
    assert pauses[0] < 0.1
    assert 5 <= min(pauses[20:]) < 5.5 < 9.5 < max(pauses) <= 10


def test_it_keeps_within_the_brokers_receive_maximum(lab):
    broker = lab.broker("allow_anonymous true\nmax_inflight_messages 2")
    proxy = lab.proxy(broker)
    with Line(proxy.url) as line:
        line.echo([b"ready"])
        proxy.silent = True  # No acknowledgement returns, so all that is sent stays in flight.
        sent = []
        line.link._client.on_log = lambda _client, _data, _level, text: sent.append(text)
        for _ in range(10):
            line.link.publish("echo", b"x")
        assert sum(text.startswith("Sending PUBLISH") for text in sent) == 2


@pytest.mark.parametrize(
    ("rules", "pattern", "needed"),
    [
        ("", "fednode/farm/0/probe", "topic read fednode/farm/0/probe"),
        ("", "fednode/farm/coordinator/status", "topic read fednode/farm/coordinator/status"),
        ("fednode/farm/+/status", "fednode/farm/coordinator/0/+/+/+", "topic read fednode/farm/coordinator/0/#"),
    ],
)
def test_a_subscription_that_stays_silent_names_the_likely_rule(lab, monkeypatch, rules, pattern, needed):
    monkeypatch.setattr(silence, "ECHO_SECONDS", 0.2)
    monkeypatch.setattr(silence, "OTHERS_SECONDS", 0.2)
    (lab.folder / "passwords").write_text(password_entry("pi", "right"))
    (lab.folder / "rules").write_text(f"user pi\ntopic write #\ntopic read {rules or 'nothing'}\n")
    broker = lab.broker(f"password_file {lab.folder}/passwords\nacl_file {lab.folder}/rules")
    with Line(broker.url, username="pi", password="right") as line:
        if rules:
            line.link.subscribe(["fednode/farm/coordinator/status"])
            line.link.publish("fednode/farm/coordinator/status", b"heard, so not blamed")
            line.until(lambda: line.heard)
        line.link.subscribe([pattern])
        line.link.publish(pattern.replace("+", "1"), b"unheard")
        line.until(lambda: line.notices)
        assert line.notices[0].endswith(f"access rules likely lack: {needed}")


@pytest.mark.parametrize("scheme", ["mqtts", "ws", "wss"])
def test_bursts_of_large_and_small_messages_arrive_whole_over_a_slow_link(lab, listeners, scheme):
    payloads = [os.urandom(65_536 if index < 24 else 20) for index in range(200)]
    port = lab.proxy(listeners, mbit=60).url.rpartition(":")[2]
    with Line(f"{scheme}://pi:right@127.0.0.1:{port}", ca=listeners.ca) as line:
        raw = socket.socket(fileno=os.dup(line.link._socket.fileno()))
        with raw:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8192)  # As on a real link, a chunk does not fit.
        assert line.echo(payloads) == payloads
        assert line.connects == 1


def test_a_broker_that_drops_messages_is_named_once(lab):
    with Line(lab.broker().url) as line:
        # Stands in for a hosted broker with a quota.
        answer, over_quota = line.link._client.on_publish, ReasonCode(PacketTypes.PUBACK, "Quota exceeded")
        line.link._client.on_publish = lambda client, data, mid, _, extra: answer(client, data, mid, over_quota, extra)
        answered = []
        for _ in range(3):
            line.link.publish("topic", b"x", then=lambda: answered.append(True))
        line.until(lambda: len(answered) == 3)
        (notice,) = line.notices
        assert "dropped a message to topic (quota exceeded)" in notice


def test_a_clean_close_under_incoming_traffic_sends_no_will(lab):
    broker = lab.broker()
    witness = broker.client("will")
    for _ in range(15):
        line = Line(broker.url)
        line.will = lambda: ("will", b"gone")
        with line:
            line.echo([b"subscribed"])
            for _ in range(20):
                sent = witness.publish("echo", bytes(20_000), qos=1)
            sent.wait_for_publish()
        line.link.see_off(time.monotonic() + 30)
    assert broker.client("will").heard == witness.heard == []
