"""Makes a link slow or unreliable. It wraps real and simulated links alike."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

from fednode.errors import FednodeError
from fednode.flow import Scheduler, Timer
from fednode.schemas.conditions import Churn
from fednode.seeds import derive
from fednode.wire.link import Link, Listener

PACKET_OVERHEAD = 8
OVERTAKEN_SECONDS = 0.2


@dataclass(frozen=True)
class Shape:
    """Bandwidths are in Mbit/s, and times in seconds."""

    up: float | None = None
    down: float | None = None
    latency: float = 0
    jitter: float = 0
    loss: float = 0
    duplicate: float = 0
    reorder: float = 0
    churn: Churn | None = None


PERFECT = Shape()


class Lane:
    """One direction of a connection. Like TCP, it keeps order."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._queue: deque[tuple[float, Callable[[], None]]] = deque()
        self._free_at = 0.0
        self._timer: Timer | None = None

    def carry(self, action: Callable[[], None], sending: float, delay: float) -> None:
        now = self._scheduler.now()
        self._free_at = max(self._free_at, now) + sending
        if not self._queue and self._free_at + delay <= now:
            action()
            return
        self._queue.append((self._free_at + delay, action))
        self._wind()

    def empty(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._queue.clear()
        self._free_at, self._timer = 0, None

    def _wind(self) -> None:
        if self._queue and not self._timer:
            self._timer = self._scheduler.after(max(0, self._queue[0][0] - self._scheduler.now()), self._arrive)

    def _arrive(self) -> None:
        self._timer = None
        self._queue.popleft()[1]()
        self._wind()


class ShapedLink:
    def __init__(self, link: Link, scheduler: Scheduler) -> None:
        self._link, self._scheduler = link, scheduler
        self._shape = PERFECT
        self._up, self._down = Lane(scheduler), Lane(scheduler)
        self._churn_timer: Timer | None = None
        self._connected = False

    def reshape(self, shape: Shape, seed: int, node: str) -> None:
        if shape == self._shape:
            return
        self._shape = shape
        self._random = Random(derive(seed, "link", node))
        self._stop_churn()
        if shape.churn:
            self._stay_up(shape.churn, Random(derive(seed, "churn", node)), 0)

    def _stay_up(self, churn: Churn, random: Random, after: float) -> None:
        def go_down() -> None:
            seconds = random.expovariate(1 / churn.down)
            self._link.cut(seconds)
            self._stay_up(churn, random, seconds)

        self._churn_timer = self._scheduler.after(after + random.expovariate(1 / churn.up), go_down)

    def _stop_churn(self) -> None:
        if self._churn_timer:
            self._churn_timer.cancel()

    def open(self, listener: Listener) -> None:
        self._listener = listener
        self._link.open(self)

    def publish(
        self,
        topic: str,
        payload: bytes,
        *,
        retain: bool = False,
        expires: bool = False,
        then: Callable[[], None] | None = None,
    ) -> None:
        if self._shape is PERFECT:
            self._link.publish(topic, payload, retain=retain, expires=expires, then=then)
            return
        acknowledge = then and partial(self._carry, self._down, 0, then)
        # A broker acknowledges what it goes on to drop. Clearings are spared, since nothing could notice their loss.
        copies = self._copies() if payload else 1

        def send() -> None:
            for copy in range(copies):
                self._link.publish(topic, payload, retain=retain, expires=expires, then=None if copy else acknowledge)
            if acknowledge and not copies:
                self._scheduler.after(0, partial(self._if_still_connected, self._connection, acknowledge))

        self._carry(self._up, len(topic) + len(payload), send)

    def subscribe(self, filters: Sequence[str]) -> None:
        self._carry(self._up, sum(map(len, filters)), partial(self._link.subscribe, filters))

    def unsubscribe(self, filters: Sequence[str]) -> None:
        self._carry(self._up, sum(map(len, filters)), partial(self._link.unsubscribe, filters))

    def cut(self, seconds: float) -> None:
        self._link.cut(seconds)

    def close(self, *, clean: bool) -> None:
        self._stop_churn()
        self._hang_up()
        self._link.close(clean=clean)

    def will(self) -> tuple[str, bytes] | None:
        return self._listener.will()

    def on_connect(self) -> None:
        self._connected, self._connection = True, object()
        self._listener.on_connect()

    def on_disconnect(self) -> None:
        self._hang_up()
        self._listener.on_disconnect()

    def on_refused(self, error: FednodeError) -> None:
        self._listener.on_refused(error)

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if self._shape is PERFECT:
            self._listener.on_message(topic, payload, retained)
            return
        deliver: Callable[[], None] = partial(self._listener.on_message, topic, payload, retained)
        if self._random.random() < self._shape.reorder:
            deliver = partial(self._hold_back, deliver)
        for _ in range(self._copies()):
            self._carry(self._down, len(topic) + len(payload), deliver)

    def _hold_back(self, deliver: Callable[[], None]) -> None:
        seconds = self._random.random() * OVERTAKEN_SECONDS
        self._scheduler.after(seconds, partial(self._if_still_connected, self._connection, deliver))

    def _if_still_connected(self, connection: object, action: Callable[[], None]) -> None:
        if self._connected and connection is self._connection:
            action()

    def _hang_up(self) -> None:
        self._connected = False
        self._up.empty()
        self._down.empty()

    def _copies(self) -> int:
        if self._random.random() < self._shape.loss:
            return 0
        return 2 if self._random.random() < self._shape.duplicate else 1

    def _carry(self, lane: Lane, size: int, action: Callable[[], None]) -> None:
        if self._connected:
            shape = self._shape
            bandwidth = shape.up if lane is self._up else shape.down
            sending = (size + PACKET_OVERHEAD) * 8e-6 / bandwidth if bandwidth else 0
            lane.carry(action, sending, shape.latency + (shape.jitter and shape.jitter * self._random.random()))
