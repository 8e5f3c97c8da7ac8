"""A link over paho, driven by the process's one network loop."""

import asyncio
import random
import socket
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from fednode.errors import FednodeError, RunError, UsageError
from fednode.flow import Flow, Timer
from fednode.mqtt.address import Broker
from fednode.mqtt.workers import Worker
from fednode.wire.link import LONGEST_RECONNECT_SECONDS, Listener
from fednode.wire.mailroom import MAX_MESSAGE_BYTES

CONNECT_SECONDS = 4.0
FIRST_CONNECT_SECONDS = 3.0
"""A broker that has never answered is tried for this long."""
FIRST_RECONNECT_SECONDS = 0.05
PACKETS_AT_ONCE = 16
SMALLEST_PACKET_LIMIT = MAX_MESSAGE_BYTES + 1024
_BAD_LOGIN, _NOT_AUTHORIZED, _TAKEN_OVER, _TOO_LARGE = 0x86, 0x87, 0x8E, 0x95
_BUSY = (0x88, 0x89, 0x97, 0x9F)


class Connection:
    """Each attempt uses a new paho client, so that nothing queued for one connection is sent on the next."""

    def __init__(
        self,
        broker: Broker,
        client_id: str,
        loop: asyncio.AbstractEventLoop,
        dialler: Worker,
        notify: Callable[[str], None],
    ) -> None:
        self._broker, self._client_id, self._loop, self._dialler, self._notify = (
            broker,
            client_id,
            loop,
            dialler,
            notify,
        )
        self.keepalive = 15
        self._expiry = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        self._client: paho.Client | None = None
        self._socket: Any = None
        self._connected = self._has_connected = self._closed = self._lost = False
        self._flushing = self._blocked = False
        self._unacknowledged: dict[int, tuple[str, Callable[[], None] | None]] = {}
        self._news: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._timer: Timer | None = None
        self._pause = FIRST_RECONNECT_SECONDS

    def configure(self, keepalive: int, expiry: float) -> None:
        self._expiry.MessageExpiryInterval = min(int(expiry), 2**31)
        changed, self.keepalive = keepalive != self.keepalive, keepalive
        if changed:
            self.cut(0)

    def open(self, listener: Listener) -> None:
        self._listener = listener
        self._give_up_at = self._loop.time() + FIRST_CONNECT_SECONDS
        self._dial()

    def publish(
        self,
        topic: str,
        payload: bytes,
        *,
        retain: bool = False,
        expires: bool = False,
        then: Callable[[], None] | None = None,
    ) -> None:
        if self._connected and self._client:
            sent = self._client.publish(topic, payload, 1, retain, self._expiry if expires else None)
            self._unacknowledged[sent.mid] = (topic, then)

    def subscribe(self, filters: Sequence[str]) -> None:
        if self._connected and self._client:
            self._client.subscribe([(pattern, 1) for pattern in filters])

    def unsubscribe(self, filters: Sequence[str]) -> None:
        if self._connected and self._client:
            self._client.unsubscribe(list(filters))

    def cut(self, seconds: float) -> None:
        if self._connected:
            self._hang_up()
            self._timer = self._loop.call_later(seconds, self._dial)

    def close(self, *, clean: bool) -> None:
        self._closed = True
        client = self._client
        if client and self._connected and clean:
            self._detach()
            client.disconnect()
            client.loop_write()
        self._hang_up()

    def tick(self) -> None:
        """Called about once a second, for the keepalive."""
        if self._client:
            self._client.loop_misc()
            self._handle_news()

    def _dial(self) -> None:
        Flow(self._connect(), self._listener.on_refused).step()

    async def _connect(self) -> None:
        broker = self._broker
        client = paho.Client(
            CallbackAPIVersion.VERSION2, self._client_id, protocol=paho.MQTTv5, reconnect_on_failure=False
        )
        client.connect_timeout = CONNECT_SECONDS
        if broker.username is not None:
            client.username_pw_set(broker.username, broker.password)
        if will := self._listener.will():
            client.will_set(*will, qos=1, retain=True)

        def dial() -> str | None:
            try:
                client.connect(broker.host, broker.port, self.keepalive, clean_start=True)
            except (OSError, UnicodeError) as error:
                return getattr(error, "strerror", None) or str(error)
            return None if client.socket() else "it closed the connection"

        problem = await self._dialler.submit(dial)
        if self._closed:
            if open_socket := client.socket():
                open_socket.close()
        elif problem:
            self._retry(problem)
        else:
            self._attach(client)

    def _attach(self, client: paho.Client) -> None:
        self._client, self._socket = client, client.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.on_connect, client.on_disconnect = self._put_off(self._on_connack), self._put_off(self._on_disconnect)
        client.on_message, client.on_publish = self._put_off(self._on_message), self._put_off(self._on_puback)
        client.on_subscribe = self._put_off(self._on_suback)
        client.on_socket_register_write = self._on_output
        client.on_socket_close = lambda *_: self._detach()
        self._loop.add_reader(self._socket, self._read, client)
        self._timer = self._loop.call_later(
            CONNECT_SECONDS + self._has_connected * self.keepalive, self._fail, "it does not answer as an MQTT 5 broker"
        )
        self._flush()

    def _put_off(self, handler: Callable[..., None]) -> Callable[..., None]:
        # paho holds locks during its callbacks, so publishing from one can deadlock.
        return lambda _client, _data, *details: self._news.append((handler, details))

    def _read(self, client: paho.Client) -> None:
        for _ in range(PACKETS_AT_ONCE):
            heard = len(self._news)
            if client.loop_read() or len(self._news) == heard:
                break
        self._handle_news()

    def _handle_news(self) -> None:
        while self._news:
            handler, details = self._news.popleft()
            handler(*details)

    def _detach(self) -> None:
        if self._socket:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
        self._socket, self._blocked = None, False

    def _hang_up(self) -> None:
        client, self._client = self._client, None
        self._detach()
        self._unacknowledged = {}
        self._news.clear()
        if self._timer:
            self._timer.cancel()
        if client:
            client.on_connect = client.on_disconnect = client.on_message = client.on_publish = client.on_subscribe = (
                None
            )
            client.on_socket_close = None
            client.on_socket_register_write = lambda *_: None
            if open_socket := client.socket():
                open_socket.close()
        if self._connected and not self._closed:
            self._loop.call_soon(self._listener.on_disconnect)
        self._connected = False

    def _fail(self, problem: str) -> None:
        if self._connected:
            self._lost = True
            self._notify(f"Lost the broker at {self._broker} ({problem}); trying again")
        self._hang_up()
        self._retry(problem)

    def _retry(self, problem: str) -> None:
        if not self._has_connected and self._loop.time() > self._give_up_at:
            self._refuse(
                RunError(
                    f"cannot reach a broker at {self._broker}: {problem}. "
                    "Check the address, and that the broker is running"
                )
            )
            return
        self._timer = self._loop.call_later(self._pause * random.SystemRandom().uniform(0.5, 1), self._dial)
        self._pause = min(self._pause * 1.5, LONGEST_RECONNECT_SECONDS)

    def _refuse(self, error: FednodeError) -> None:
        self._hang_up()
        self._loop.call_soon(self._listener.on_refused, error)

    def _on_output(self, *_: object) -> None:
        if not self._flushing:
            self._flushing = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flushing = False
        if client := self._client:
            client.loop_write()
            if self._socket and client.want_write() != self._blocked:
                self._blocked = not self._blocked
                if self._blocked:
                    self._loop.add_writer(self._socket, self._flush)
                else:
                    self._loop.remove_writer(self._socket)
            self._handle_news()

    def _on_connack(self, _flags: object, reason: ReasonCode, limits: Properties | None) -> None:
        broker = self._broker
        if reason.value in _BUSY:
            self._fail(str(reason))
        elif reason.value in (_BAD_LOGIN, _NOT_AUTHORIZED):
            who = (
                f"the user name '{broker.username}' or its password"
                if broker.username
                else "a login without a user name"
            )
            self._refuse(UsageError(f"the broker at {broker} refused {who}. Give both as mqtt://user:password@host"))
        elif reason.is_failure:
            self._refuse(RunError(f"the broker at {broker} refused the connection: {reason}. fednode needs MQTT 5"))
        elif (largest := getattr(limits, "MaximumPacketSize", SMALLEST_PACKET_LIMIT)) < SMALLEST_PACKET_LIMIT:
            self._refuse(
                RunError(
                    f"the broker at {broker} takes packets of {largest:,} bytes; "
                    f"raise its limit to {SMALLEST_PACKET_LIMIT:,}"
                )
            )
        elif not getattr(limits, "RetainAvailable", 1) or not getattr(limits, "MaximumQoS", 1):
            self._refuse(RunError(f"the broker at {broker} must allow retained messages and QoS 1"))
        else:
            assert self._timer
            self._timer.cancel()
            if self._lost:
                self._notify(f"Connected to {broker} again")
            self._connected = self._has_connected = True
            self._pause, self._lost = FIRST_RECONNECT_SECONDS, False
            self._listener.on_connect()

    def _on_disconnect(self, flags: paho.DisconnectFlags, reason: ReasonCode, _: object) -> None:
        if reason.value == _TAKEN_OVER:
            self._refuse(
                UsageError(
                    f"another process has logged in to {self._broker} with this node's identity; stop one of them"
                )
            )
        elif reason.value == _TOO_LARGE or (reason == "Protocol error" and self._unacknowledged):
            # Past its message_size_limit, Mosquitto sends a PUBACK with a code that paho takes for a protocol error.
            self._refuse(self._too_large())
        elif not self._closed:
            told = flags.is_disconnect_packet_from_server or reason == "Keep alive timeout"
            self._fail(str(reason).lower() if told else "the connection closed")

    def _on_message(self, message: paho.MQTTMessage) -> None:
        self._listener.on_message(message.topic, bytes(message.payload), message.retain)

    def _on_puback(self, mid: int, reason: ReasonCode, _: object) -> None:
        topic, then = self._unacknowledged.pop(mid, ("", None))
        if reason.value == _NOT_AUTHORIZED:
            self._refuse(UsageError(f"the broker's access rules do not let this user publish to {topic}"))
        elif then:
            then()

    def _on_suback(self, _mid: int, reasons: list[ReasonCode], _: object) -> None:
        if refused := next((reason for reason in reasons if reason.is_failure), None):
            self._refuse(
                UsageError(f"the broker at {self._broker} refused a subscription ({refused}); check its access rules")
            )

    def _too_large(self) -> RunError:
        return RunError(
            f"the broker at {self._broker} refuses large messages; "
            f"raise its size limit to {SMALLEST_PACKET_LIMIT:,} bytes"
        )
