"""The checks, in the order in which a connection meets what they check.

They publish only under the name `doctor`, to which no participant subscribes.
"""

import os
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Literal

from fednode.errors import FednodeError, RunError
from fednode.mqtt import refusals
from fednode.mqtt.access import Access
from fednode.mqtt.address import Broker, is_loopback
from fednode.mqtt.doctor.session import Session
from fednode.schemas.base import COORDINATOR, EVERYONE, NAME_PATTERN, parse_name
from fednode.schemas.config import Config
from fednode.schemas.messages import CHUNK_BYTES
from fednode.wire.link import Window
from fednode.wire.mailroom import MAX_MESSAGE_BYTES
from fednode.wire.topics import Address, Topics
from fednode.wording import size_text, time_text

PINGS = 7
DELAYED_SECONDS = 0.03
"""Without TCP_NODELAY at the broker, an answer waits 40 ms for the acknowledgement of the packet before it."""
LARGE_SECONDS = 60.0
THROUGHPUT_SECONDS = 0.5
SLOW_WEBSOCKET_RATE = 100_000
"""Debian 12's Mosquitto sends a WebSocket 4 kB every 100 ms, unless other traffic wakes it."""
EXPIRY_WARNING_DAYS = 30


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warn", "FAIL", "-"]
    check: str
    text: str


def examine(access: Access, federation: str | None = None, node: str | None = None) -> Iterator[Finding]:
    """Of each broker in turn."""
    topics = Topics(access.choose_federation(federation) or Config().name)
    role = access.identity.role if access.identity else None
    if role == "node" or (role and node):
        node = access.choose_nodes(node)[0]
    for broker in access.broker.choices:
        user = broker.username if re.fullmatch(NAME_PATTERN, broker.username or "") else None
        sender = node or (COORDINATOR if role == "coordinator" else user or "doctor")
        yield from Checkup(broker, topics, parse_name(sender, "--node"), observer=role == "observer").findings()


class Checkup:
    def __init__(self, broker: Broker, topics: Topics, sender: str, *, observer: bool) -> None:
        self._broker, self._topics, self._sender, self._observer = broker, topics, sender, observer
        self._session = Session(broker)
        self._topic = topics.board(sender, f"doctor-{secrets.token_hex(4)}")
        self._stage = "reach"

    def findings(self) -> Iterator[Finding]:
        """A failure ends them, as the later checks build on the earlier."""
        checks = {"reach": self._reach, "TLS": self._tls, "login": self._login}
        checks |= {"access rules": self._observers_rules if self._observer else self._rules}
        if not self._observer:
            checks |= {"retained": self._retained, "packet size": self._packet_size}
            checks |= {"round trip": self._round_trip, "throughput": self._throughput}
        try:
            for self._stage, check in checks.items():
                yield from check()
        except FednodeError as error:
            yield Finding("FAIL", self._stage, str(error))
        finally:
            self._session.close()

    def _ok(self, text: str) -> Finding:
        return Finding("ok", self._stage, text)

    def _warn(self, text: str) -> Finding:
        return Finding("warn", self._stage, text)

    def _reach(self) -> Iterator[Finding]:
        self._problem = self._session.open()
        if self._problem and not self._problem.refusal:
            raise refusals.unreachable([(self._broker, self._problem)])
        yield self._ok(str(self._broker))

    def _tls(self) -> Iterator[Finding]:
        broker, handshake = self._broker, self._session.client.handshake
        if self._problem:
            raise RunError(self._problem.text)
        if handshake is None:
            if is_loopback(broker.host):
                yield self._ok("none, and none is needed on loopback")
            else:
                yield self._warn("none: models cross the network in the clear. `fednode broker init` sets TLS up")
            return
        version, expiry = handshake
        days = (expiry - time.time()) / 86_400
        text = f"{version}; the broker's certificate is verified, and lasts {days:,.0f} more days"
        yield self._ok(text) if days > EXPIRY_WARNING_DAYS else self._warn(f"{text}. Renew it")
        key = broker.tls.key or broker.tls.cert
        if key and os.name == "posix" and key.stat().st_mode & 0o077:
            yield self._warn(f"other users can read the key in {key}. Change its mode to 600")

    def _login(self) -> Iterator[Finding]:
        broker, login = self._broker, self._session.login
        assert login is not None
        if login.is_failure:
            raise refusals.login_refusal(broker, login)
        yield self._ok(
            f"as {broker.username}" if broker.username else "by certificate" if broker.tls.cert else "anonymous"
        )

    def _observers_rules(self) -> Iterator[Finding]:
        if self._may_publish(self._topic):
            yield self._warn("this observer can publish. Take its write rules away")
        else:
            yield self._ok("an observer cannot publish")
        yield Finding("-", "the rest", "needs to publish; check it with a node's credentials")

    def _rules(self) -> Iterator[Finding]:
        session, topic, root = self._session, self._topic, self._topics.root
        own = f"{root}/{self._sender}/+"
        choose = "Or say which topics to try, with --name FEDERATION and --node ID"
        if not getattr(session.limits, "MaximumQoS", 1):
            raise RunError("the broker must allow QoS 1; in Mosquitto, set: max_qos 1")
        subscribed = not session.subscribe(topic).is_failure
        if not self._may_publish(topic):
            raise RunError(f"publishing under {own} is denied. Add the rule: topic readwrite {own}. {choose}")
        if not subscribed or not session.wait(lambda: session.heard):
            raise RunError(f"what is published under {own} does not come back. Add the rule: topic readwrite {own}")
        chunks = [self._topics.blob(Address(self._sender, "doctor", to, "0"), "0") for to in (COORDINATOR, EVERYONE)]
        if not any(map(self._may_publish, chunks)):
            rule = refusals.rule_for("write", chunks[0])
            raise RunError(f"sending mail is denied, or topics with 7 slashes are. A client needs the rule: {rule}")
        others = (COORDINATOR, "somebody-else") if self._sender != COORDINATOR else ()
        if any(self._may_publish(self._topics.board(other, "doctor")) for other in others):
            yield self._warn(
                "this login can publish as other nodes or as the coordinator. "
                "If not all its holders are trusted, use the rules that `fednode broker init` writes"
            )
        else:
            yield self._ok(f"'{self._sender}' can use its own topics{', and cannot publish as another' * bool(others)}")

    def _may_publish(self, topic: str) -> bool:
        return not self._session.publish(topic, b"doctor").is_failure

    def _retained(self) -> Iterator[Finding]:
        session, topic = self._session, self._topic
        fix = "the broker does not keep retained messages; in Mosquitto, set: retain_available true"
        if not getattr(session.limits, "RetainAvailable", 1):
            raise RunError(fix)
        session.publish(topic, b"doctor", retain=True)
        session.subscribe(topic)
        kept = session.wait(lambda: any(message.retain for message in session.heard))
        session.publish(topic, b"", retain=True)
        session.wait(lambda: session.heard and not session.heard[-1].payload)
        if not kept:
            raise RunError(fix)
        yield self._ok("kept, and given to a new subscriber")

    def _packet_size(self) -> Iterator[Finding]:
        session = self._session
        if error := refusals.unfit(self._broker, session.limits):
            raise error
        if session.echo(self._topic, [os.urandom(MAX_MESSAGE_BYTES)], LARGE_SECONDS) is None:
            raise refusals.too_large(self._broker)
        yield self._ok(f"the largest message, of {MAX_MESSAGE_BYTES:,} bytes, passes")

    def _round_trip(self) -> Iterator[Finding]:
        # At QoS 0 nothing answers the first of the broker's two packets, which is when the second is held back.
        singles, pairs = [], []
        for _ in range(PINGS):
            began = time.perf_counter()
            self._session.subscribe(self._topic, qos=0)
            singles.append(time.perf_counter() - began)
            pairs.append(self._timed([b"doctor"]))
        self._session.subscribe(self._topic)
        text, delay = time_text(median(singles)), median(pairs) - median(singles)
        if delay > DELAYED_SECONDS:
            yield self._warn(f"{text}, but messages wait {time_text(delay)} more. In Mosquitto: set_tcp_nodelay true")
        else:
            yield self._ok(text)

    def _throughput(self) -> Iterator[Finding]:
        chunk, count, total, seconds = os.urandom(CHUNK_BYTES), 1, 0, 0.0
        while seconds < THROUGHPUT_SECONDS and total < 1000:
            seconds, total = seconds + self._timed([chunk] * count), total + count
            count = min(2 * count, Window.MOST)
        rate = total * CHUNK_BYTES / seconds
        text = f"{size_text(rate)}/s there and back: {time_text(4e6 / rate)} for a million parameters"
        if self._broker.websocket and rate < SLOW_WEBSOCKET_RATE:
            yield self._warn(f"{text}. Some builds of Mosquitto are this slow over WebSockets; try mqtts://")
        else:
            yield self._ok(text)

    def _timed(self, payloads: list[bytes]) -> float:
        if (seconds := self._session.echo(self._topic, payloads, LARGE_SECONDS)) is None:
            raise RunError("messages are lost. Raise the broker's limits on queued messages and on their rate")
        return seconds
