"""A link over paho, driven by the process's one network loop."""

import asyncio
import secrets
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from fednode.errors import FednodeError, UsageError
from fednode.flow import Flow, Timer
from fednode.mqtt import refusals
from fednode.mqtt.address import Broker
from fednode.mqtt.dialling import CONNECT_SECONDS, MUTE, PahoClient, Problem
from fednode.mqtt.failover import Route, Scout
from fednode.mqtt.silence import Silence
from fednode.mqtt.workers import Worker
from fednode.wire.link import Listener

FIRST_CONNECT_SECONDS = 3.0
"""A broker that has never answered is tried for this long."""
RETURN_SECONDS = 10.0
"""A node that is on a fallback broker looks this often for one that it prefers."""
PACKETS_AT_ONCE = 16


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
        self._route, self._patient = Route(broker.choices), broker.patient
        self._loop, self._dialler, self._notify = loop, dialler, notify
        # Whoever knows a client id can evict its holder, so part of it is a secret.
        self._client_id = f"{client_id}-{secrets.token_hex(8)}"
        self._silence = Silence(logged_in=bool(broker.username or broker.tls.cert))
        self.keepalive = 15
        self._expiry = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        self._client: PahoClient | None = None
        self._socket: Any = None
        self._parting: socket.socket | None = None
        self._connected = self._has_connected = self._closed = self._lost = False
        self._flushing = self._blocked = self._has_dropped = False
        self._unacknowledged: dict[int, tuple[str, Callable[[], None] | None]] = {}
        self._news: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._timer: Timer | None = None
        self._scout: Connection | None = None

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
            self._silence.on_subscribe(filters, self._loop.time())

    def unsubscribe(self, filters: Sequence[str]) -> None:
        if self._connected and self._client:
            self._client.unsubscribe(list(filters))

    def cut(self, seconds: float) -> None:
        if self._connected:
            self._hang_up()
            self._route.rewind()
            self._timer = self._loop.call_later(seconds, self._dial)

    def close(self, *, clean: bool) -> None:
        self._closed = True
        client = self._client
        if client and self._connected and clean:
            if client.has_will and self._socket:
                self._parting = socket.socket(fileno=socket.dup(self._socket.fileno()))
            self._detach()
            client.disconnect()
            client.loop_write()
        self._hang_up()

    def see_off(self, deadline: float) -> None:
        """Waits for the broker to hang up after a clean close, until that time on the loop's clock.

        Closing over unread input would reset the connection. The broker would miss DISCONNECT, and send the will.
        """
        if parting := self._parting:
            self._parting = None
            with parting, suppress(OSError):
                parting.settimeout(max(0, deadline - self._loop.time()))
                while parting.recv(2**16) and self._loop.time() < deadline:
                    pass

    def tick(self) -> None:
        """Called about once a second, for the keepalive."""
        if self._client:
            self._client.loop_misc()
            self._handle_news()
        if complaint := self._silence.complaint(self._loop.time()):
            self._notify(complaint)

    def _dial(self) -> None:
        Flow(self._connect(), self._listener.on_refused).step()

    async def _connect(self) -> None:
        client = PahoClient(self._route.broker, self._client_id)
        if will := self._listener.will():
            client.will_set(*will, qos=1, retain=True)
            client.has_will = True
        problem = await self._dialler.submit(lambda: client.dial(self.keepalive))
        if self._closed:
            if open_socket := client.socket():
                open_socket.close()
        elif problem:
            self._retry(problem)
        else:
            self._attach(client)

    def _attach(self, client: PahoClient) -> None:
        self._client, self._socket = client, client.socket()
        client.on_connect, client.on_disconnect = self._put_off(self._on_connack), self._put_off(self._on_disconnect)
        client.on_message, client.on_publish = self._put_off(self._on_message), self._put_off(self._on_puback)
        client.on_subscribe = self._put_off(self._on_suback)
        client.on_socket_register_write = self._on_output
        client.on_socket_close = lambda *_: self._detach()
        self._loop.add_reader(self._socket, self._read, client)
        self._timer = self._loop.call_later(CONNECT_SECONDS + self._has_connected * self.keepalive, self._fail, MUTE)
        self._flush()

    def _put_off(self, handler: Callable[..., None]) -> Callable[..., None]:
        # paho holds locks during its callbacks, so publishing from one can deadlock.
        return lambda _client, _data, *details: self._news.append((handler, details))

    def _read(self, client: PahoClient) -> None:
        if client is not self._client:
            return
        for _ in range(PACKETS_AT_ONCE):
            heard = len(self._news)
            if client.loop_read() or len(self._news) == heard:
                break
        self._handle_news()
        if client.buffered():
            self._loop.call_soon(self._read, client)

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
        self._silence.on_disconnect()
        if self._scout:
            self._scout.close(clean=True)
        if self._timer:
            self._timer.cancel()
        if client:
            client.on_connect = client.on_disconnect = client.on_socket_close = None
            client.on_message = client.on_publish = client.on_subscribe = None
            client.on_socket_register_write = lambda *_: None
            if open_socket := client.socket():
                open_socket.close()
        if self._connected and not self._closed:
            self._loop.call_soon(self._listener.on_disconnect)
        self._connected = False

    def _fail(self, problem: Problem) -> None:
        was_connected = self._connected
        self._hang_up()
        if was_connected:
            self._lost = True
            self._notify(f"Lost the broker at {self._route.broker} ({problem.text}); trying again")
            self._route.rewind()
            self._timer = self._loop.call_later(self._route.pause(), self._dial)
        else:
            self._retry(problem)

    def _retry(self, problem: Problem) -> None:
        if not (problems := self._route.advance(problem)):
            self._dial()
            return
        error = refusals.unreachable(problems)
        overdue = not self._has_connected and self._loop.time() > self._give_up_at
        hopeless = all(problem.proven if self._has_connected else problem.refusal for _, problem in problems)
        if hopeless or (overdue and not self._patient):
            self._refuse(error)
            return
        if overdue and not self._lost:
            self._lost = True
            self._notify(f"Still trying: {error}")
        self._timer = self._loop.call_later(self._route.pause(), self._dial)

    def _look_back(self) -> None:
        """Returning to the first broker that answers keeps all nodes on the same one."""
        if self._scout:
            self._scout.close(clean=True)
        first, *others = self._route.preferred
        preferred = replace(first, fallbacks=tuple(others), patient=False)
        self._scout = Connection(preferred, self._client_id, self._loop, self._dialler, lambda _text: None)
        self._scout.open(Scout(self._return))
        self._timer = self._loop.call_later(RETURN_SECONDS, self._look_back)

    def _return(self) -> None:
        self._lost = True
        self.cut(0)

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
        broker = self._route.broker
        if reason.value in refusals.BUSY:
            self._fail(Problem(str(reason)))
        elif reason.is_failure:
            self._refuse(refusals.login_refusal(broker, reason))
        elif error := refusals.unfit(broker, limits):
            self._refuse(error)
        else:
            assert self._timer
            assert self._client
            self._timer.cancel()
            self._client.fit(limits)
            if self._route.preferred:
                self._timer = self._loop.call_later(RETURN_SECONDS, self._look_back)
            if self._lost or (self._route.preferred and not self._has_connected):
                self._notify(f"Connected to {broker}{' again' * self._has_connected}")
            self._connected = self._has_connected = True
            self._lost = False
            self._route.succeeded()
            self._listener.on_connect()

    def _on_disconnect(self, flags: paho.DisconnectFlags, reason: ReasonCode, _: object) -> None:
        broker = self._route.broker
        if reason.value == refusals.TAKEN_OVER:
            self._refuse(
                UsageError(f"another process has logged in to {broker} with this node's identity; stop one of them")
            )
        elif refusals.means_too_large(reason, publishing=bool(self._unacknowledged)):
            self._refuse(refusals.too_large(broker))
        elif self._closed or not self._client:
            return
        elif flags.is_disconnect_packet_from_server or reason == "Keep alive timeout":
            self._fail(Problem(str(reason).lower()))
        else:
            self._fail(Problem("the connection closed") if self._connected else self._client.why_closed())

    def _on_message(self, message: paho.MQTTMessage) -> None:
        topic = message.topic
        self._silence.on_message(topic)
        self._listener.on_message(topic, bytes(message.payload), message.retain)

    def _on_puback(self, mid: int, reason: ReasonCode, _: object) -> None:
        topic, then = self._unacknowledged.pop(mid, ("", None))
        if reason.value in (refusals.NOT_AUTHORIZED, refusals.BAD_TOPIC):
            self._refuse(refusals.denied(topic))
            return
        if reason.is_failure and not self._has_dropped:
            self._has_dropped = True
            self._notify(refusals.dropped(self._route.broker, topic, reason))
        if then:
            then()

    def _on_suback(self, _mid: int, reasons: list[ReasonCode], _: object) -> None:
        if refused := next((reason for reason in reasons if reason.is_failure), None):
            broker = self._route.broker
            self._refuse(
                UsageError(f"the broker at {broker} refused a subscription ({refused}); check its access rules")
            )
