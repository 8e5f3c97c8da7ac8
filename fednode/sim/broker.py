"""A broker in memory, with as much of MQTT as the protocol uses: retained messages, `+` filters and wills."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from fednode.flow import Timer
from fednode.sim.timeline import Timeline
from fednode.wire.link import Listener

RECONNECT_SECONDS = 0.05


def _masked(levels: list[str], wildcards: tuple[int, ...]) -> str:
    levels = levels.copy()
    for index in wildcards:
        levels[index] = "+"
    return "/".join(levels)


class Session:
    def __init__(self, link: "MemoryLink") -> None:
        self.link = link
        self.will = link.listener.will()
        self.filters: set[str] = set()

    def deliver(self, topic: str, payload: bytes, retained: bool) -> None:
        if self.link.session is self:
            self.link.listener.on_message(topic, payload, retained)

    def acknowledge(self, then: Callable[[], None]) -> None:
        if self.link.session is self:
            then()


class MemoryBroker:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.retained: dict[str, bytes] = {}
        self.sessions: dict[Session, None] = {}
        self._subscribers: dict[str, dict[Session, None]] = {}
        self._wildcards: defaultdict[int, dict[tuple[int, ...], None]] = defaultdict(dict)
        """By number of levels, where filters have their wildcards."""

    def publish(self, topic: str, payload: bytes, retain: bool) -> None:
        if retain and payload:
            self.retained[topic] = payload
        elif retain:
            self.retained.pop(topic, None)
        levels = topic.split("/")
        sessions = dict(self._subscribers.get(topic, ()))
        for wildcards in self._wildcards[len(levels)]:
            sessions.update(self._subscribers.get(_masked(levels, wildcards), ()))
        for session in sessions:
            self.timeline.soon(partial(session.deliver, topic, payload, False))

    def subscribe(self, session: Session, pattern: str) -> None:
        session.filters.add(pattern)
        self._subscribers.setdefault(pattern, {})[session] = None
        topics = [pattern] if pattern in self.retained else []
        if "+" in pattern:
            levels = pattern.split("/")
            wildcards = tuple(index for index, level in enumerate(levels) if level == "+")
            self._wildcards[len(levels)][wildcards] = None
            if not pattern.endswith("+"):  # Letters, which such filters are for, are never retained.
                alike = (topic for topic in self.retained if topic.count("/") == len(levels) - 1)
                topics = [topic for topic in alike if _masked(topic.split("/"), wildcards) == pattern]
        for topic in topics:
            self.timeline.soon(partial(session.deliver, topic, self.retained[topic], True))

    def unsubscribe(self, session: Session, pattern: str) -> None:
        if pattern in session.filters:
            session.filters.remove(pattern)
            del self._subscribers[pattern][session]
            if not self._subscribers[pattern]:
                del self._subscribers[pattern]

    def disconnect(self, session: Session, *, clean: bool) -> None:
        del self.sessions[session]
        for pattern in list(session.filters):
            self.unsubscribe(session, pattern)
        if session.will and not clean:
            self.publish(*session.will, retain=True)


class MemoryLink:
    listener: Listener

    def __init__(self, broker: MemoryBroker) -> None:
        self._broker, self._timeline = broker, broker.timeline
        self.session: Session | None = None
        self._timer: Timer | None = None

    def open(self, listener: Listener) -> None:
        self.listener = listener
        self._timer = self._timeline.after(0, self._connect)

    def _connect(self) -> None:
        self.session, self._timer = Session(self), None
        self._broker.sessions[self.session] = None
        self.listener.on_connect()

    def publish(
        self,
        topic: str,
        payload: bytes,
        *,
        retain: bool = False,
        expires: bool = False,
        then: Callable[[], None] | None = None,
    ) -> None:
        if self.session:
            self._broker.publish(topic, payload, retain)
            if then:
                self._timeline.soon(partial(self.session.acknowledge, then))

    def subscribe(self, filters: Sequence[str]) -> None:
        if self.session:
            for pattern in filters:
                self._broker.subscribe(self.session, pattern)

    def unsubscribe(self, filters: Sequence[str]) -> None:
        if self.session:
            for pattern in filters:
                self._broker.unsubscribe(self.session, pattern)

    def cut(self, seconds: float) -> None:
        if self.session:
            self.close(clean=False)
            self._timeline.soon(self.listener.on_disconnect)
            self._timer = self._timeline.after(max(seconds, RECONNECT_SECONDS), self._connect)

    def close(self, *, clean: bool) -> None:
        if self._timer:
            self._timer.cancel()
        if session := self.session:
            self.session = None
            self._broker.disconnect(session, clean=clean)
