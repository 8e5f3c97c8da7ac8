"""Who is there. A node that goes offline has a grace period, after which it is gone until it shows up again."""

from collections.abc import Callable

from fednode.roles.clock import Alarm, ConnectedClock
from fednode.schemas.messages import Status
from fednode.wire.link import LONGEST_RECONNECT_SECONDS


class Roster:
    def __init__(self, clock: ConnectedClock, grace: float, on_gone: Callable[[str], None]) -> None:
        self._clock, self._grace, self._on_gone = clock, grace, on_gone
        self.online: dict[str, Status] = {}
        self.gone: set[str] = set()
        self._unconfirmed: set[str] = set()
        self._alarms: dict[str, Alarm] = {}

    def update(self, node: str, status: Status) -> None:
        """A status that is not `online` counts only if the node was seen online, as it may be an old run's."""
        self._unconfirmed.discard(node)
        if status.state == "online":
            self.online[node] = status
            self.gone.discard(node)
            self._cancel(node)
        elif self.online.pop(node, None):
            self.expect(node, self._grace if status.state == "offline" else 0)

    def expect(self, node: str, seconds: float) -> None:
        """Gives the node this long to show that it is online."""
        self._cancel(node)
        self.gone.discard(node)
        self._alarms[node] = self._clock.after(seconds, lambda: self._give_up(node))

    def on_link_down(self) -> None:
        self._unconfirmed = set(self.online)

    def on_link_up(self, outage: float) -> None:
        # After a broker's restart the others are still finding their way back, so they stay online for now.
        for node in self._unconfirmed:
            self.expect(node, self._grace + min(outage, LONGEST_RECONNECT_SECONDS) + 1)
        self._unconfirmed = set()

    def _cancel(self, node: str) -> None:
        if alarm := self._alarms.pop(node, None):
            alarm.cancel()

    def _give_up(self, node: str) -> None:
        del self._alarms[node]
        self.online.pop(node, None)
        self.gone.add(node)
        self._on_gone(node)
