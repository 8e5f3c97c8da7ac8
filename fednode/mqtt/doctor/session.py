"""A connection that does one thing at a time and waits for the answer. It has no will, so it disturbs no status."""

import secrets
import time
from collections.abc import Callable, Sequence

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from fednode.errors import RunError
from fednode.mqtt.address import Broker
from fednode.mqtt.dialling import MUTE, PahoClient, Problem

ANSWER_SECONDS = 4.0
KEEPALIVE = 60


class Session:
    def __init__(self, broker: Broker) -> None:
        self.client = client = PahoClient(broker, f"fednode-doctor-{secrets.token_hex(8)}")
        self.login: ReasonCode | None = None
        self.limits: Properties | None = None
        self.closed: ReasonCode | None = None
        self.heard: list[paho.MQTTMessage] = []
        self._answers: dict[int, ReasonCode] = {}
        self._expiry = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        self._expiry.MessageExpiryInterval = KEEPALIVE
        client.on_connect = self._on_connack
        client.on_disconnect = lambda _client, _data, _flags, reason, _more: setattr(self, "closed", reason)
        client.on_message = lambda _client, _data, message: self.heard.append(message)
        client.on_publish = lambda _client, _data, mid, reason, _more: self._answers.update({mid: reason})
        client.on_subscribe = lambda _client, _data, mid, reasons, _more: self._answers.update({mid: reasons[0]})

    def open(self) -> Problem | None:
        if problem := self.client.dial(KEEPALIVE):
            return problem
        if self.wait(lambda: self.login is not None):
            return None
        return MUTE if self.closed is None else self.client.why_closed()

    def close(self) -> None:
        self.client.disconnect()

    def wait(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        deadline = time.monotonic() + (seconds or ANSWER_SECONDS)
        while not condition() and self.closed is None and time.monotonic() < deadline:
            self.client.loop(0.05)
        return bool(condition())

    def subscribe(self, topic: str, qos: int = 1) -> ReasonCode:
        return self._answer(self.client.subscribe(topic, qos)[1] or 0)

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> ReasonCode:
        return self._answer(self.client.publish(topic, payload, 1, retain, self._expiry).mid)

    def echo(self, topic: str, payloads: Sequence[bytes], seconds: float) -> float | None:
        """How long these take to the broker and back. None if they do not all return."""
        self.heard.clear()
        began = time.perf_counter()
        sent = [self.client.publish(topic, payload, 1).mid for payload in payloads]
        self.wait(lambda: all(mid in self._answers for mid in sent), seconds)
        # The way back may be as slow as the way there. Beyond that, the broker has dropped them.
        returned = self.wait(lambda: len(self.heard) >= len(sent), ANSWER_SECONDS + 10 * (time.perf_counter() - began))
        return time.perf_counter() - began if returned else None

    def _answer(self, mid: int) -> ReasonCode:
        if not self.wait(lambda: mid in self._answers):
            raise RunError("the broker stopped answering" if self.closed is None else "the broker hung up")
        return self._answers.pop(mid)

    def _on_connack(
        self, _client: object, _data: object, _flags: object, reason: ReasonCode, limits: Properties | None
    ) -> None:
        self.login, self.limits = reason, limits
        self.client.fit(limits)
