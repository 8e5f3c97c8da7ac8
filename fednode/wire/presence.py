"""Keeps one participant's retained status true, and makes sure that no other process has its id.

On each connection a probe goes to the broker and back. Retained messages arrive before it, so its return shows whether
another process claims the id, and whether the broker has lost its memory. After that, the status is published until
it comes back.
"""

from collections.abc import Callable

from fednode.errors import FednodeError, RunError, UsageError
from fednode.flow import Scheduler, Timer
from fednode.schemas.base import COORDINATOR
from fednode.schemas.messages import Probe, Status
from fednode.wire.letters import dump
from fednode.wire.link import Link
from fednode.wire.topics import Topics

WILL_SERIAL = 10**15
TWIN_SECONDS = 3.0
REPEAT_SECONDS = 1.0
MOST_PROBES = 60


class Presence:
    def __init__(
        self,
        node: str,
        topics: Topics,
        link: Link,
        scheduler: Scheduler,
        status: Status,
        on_ready: Callable[[], None],
        on_error: Callable[[FednodeError], None],
    ) -> None:
        self._node, self._topics, self._link, self._scheduler = node, topics, link, scheduler
        self._on_ready, self._on_error = on_ready, on_error
        self.status = status
        self._topic = topics.board(node, "status")
        self._connection = self._serial = self._probes = 0
        self._timer: Timer | None = None
        self._claimed_by: str | None = None
        self._rival: Status | None = None
        self._probe_returned = False
        self.established = False
        """This process has been accepted under its id."""
        self.ready = False
        self.confirmed = False
        self.remembered = False
        """The broker still had a status from an earlier connection."""
        self.on_confirmed: Callable[[], None] | None = None

    def will(self) -> tuple[str, bytes]:
        self._connection += 1
        return self._topic, self._stamped(WILL_SERIAL, state="offline")

    def on_connect(self) -> None:
        self._probes, self._claimed_by, self.remembered, self._probe_returned = 0, None, False, False
        self._probe()

    def on_disconnect(self) -> None:
        self.ready = self.confirmed = False
        self._schedule(None)

    def announce(self, status: Status) -> None:
        self.status, self.confirmed = status, False
        if self.ready:
            self._publish()

    def on_probe(self, probe: Probe) -> None:
        if probe.instance != self.status.instance:
            if self.ready:
                self._publish()
        elif probe.connection == self._connection and not self._probe_returned:
            self._probe_returned = True
            if self._claimed_by and not self.established:
                # It may be a predecessor whose death the broker has yet to notice. A live twin will answer.
                self._schedule(self._become_ready, TWIN_SECONDS)
            else:
                self._become_ready()

    def on_status(self, status: Status, retained: bool) -> None:
        """Handles what arrives on the participant's own status topic."""
        self.remembered |= retained
        twin = status.instance != self.status.instance and status.state == "online"
        # A bridge may hand on a dead predecessor's status as new. Only a live twin answers with a later one.
        earlier, self._rival = self._rival, status if twin else self._rival
        answered = earlier is not None and earlier.instance == status.instance and earlier != status
        if twin and not retained and (not self.established or (answered and status.instance < self.status.instance)):
            self._schedule(None)
            self.established = False
            self._on_error(self._twin_error())
        elif not self.ready:
            self._claimed_by = status.instance if twin else None
            if self._probe_returned and not twin:
                self._become_ready()
        elif (status.instance, status.connection) != (self.status.instance, self._connection):
            self._publish()
        elif status.serial == self._serial:
            self.confirmed = True
            self._schedule(None)
            if self.on_confirmed:
                self.on_confirmed()

    def _twin_error(self) -> UsageError:
        federation = self._topics.root.partition("/")[2]
        if self._node == COORDINATOR:
            return UsageError(
                f"federation '{federation}' already has a coordinator on this broker. Stop it, or set another name"
            )
        return UsageError(
            f"node '{self._node}' is already online in federation '{federation}'. "
            "Stop that process, or give this one another --node"
        )

    def _probe(self) -> None:
        self._probes += 1
        topic = self._topics.board(self._node, "probe")
        if self._probes > MOST_PROBES:
            self._on_error(
                RunError(f"nothing sent to {topic} comes back: the broker's access rules must allow reading it")
            )
            return
        probe = Probe(v=1, instance=self.status.instance, connection=self._connection)
        self._link.publish(topic, dump(probe), then=lambda: self._repeat(self._probe, unless=self._probe_returned))

    def _become_ready(self) -> None:
        self.ready = self.established = True
        self._publish()
        self._on_ready()

    def _publish(self) -> None:
        self._serial += 1
        self.confirmed = False
        self._schedule(None)
        payload = self._stamped(self._serial)
        self._link.publish(
            self._topic, payload, retain=True, then=lambda: self._repeat(self._publish, unless=self.confirmed)
        )

    def _stamped(self, serial: int, **changes: str) -> bytes:
        return dump(self.status.model_copy(update={"connection": self._connection, "serial": serial, **changes}))

    def _repeat(self, action: Callable[[], None], *, unless: bool) -> None:
        if not unless:
            self._schedule(action, REPEAT_SECONDS)

    def _schedule(self, action: Callable[[], None] | None, seconds: float = 0) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._scheduler.after(seconds, action) if action else None
