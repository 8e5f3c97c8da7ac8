"""One connection to a broker, real or simulated."""

from collections.abc import Callable, Sequence
from typing import Protocol

from fednode.errors import FednodeError

LONGEST_RECONNECT_SECONDS = 10.0


class Listener(Protocol):
    def will(self) -> tuple[str, bytes] | None:
        """The topic and payload for the connection that is about to be made."""

    def on_connect(self) -> None: ...

    def on_disconnect(self) -> None: ...

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None: ...

    def on_refused(self, error: FednodeError) -> None:
        """The broker will not do what is needed, and trying again cannot help."""


class Onlooker:
    """A listener that takes no part in a run, and so has no will. It overrides what it cares about."""

    def will(self) -> None:
        return None

    def on_connect(self) -> None: ...

    def on_disconnect(self) -> None: ...

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None: ...

    def on_refused(self, error: FednodeError) -> None: ...


class Link(Protocol):
    """Each connection starts clean. Whatever is asked while there is none is dropped."""

    def open(self, listener: Listener) -> None:
        """Connects, and connects again whenever the connection is lost."""

    def publish(
        self,
        topic: str,
        payload: bytes,
        *,
        retain: bool = False,
        expires: bool = False,
        then: Callable[[], None] | None = None,
    ) -> None:
        """At QoS 1. `then` is called when the broker has acknowledged it."""

    def subscribe(self, filters: Sequence[str]) -> None: ...

    def unsubscribe(self, filters: Sequence[str]) -> None: ...

    def cut(self, seconds: float) -> None:
        """Closes the socket so that the will fires, and connects again after this long."""

    def close(self, *, clean: bool) -> None:
        """Ends the link for good. Unless `clean`, the will fires."""


class Window:
    """How many chunks may be on their way: enough to fill a fast link, too few to hold up pings on a slow one."""

    MOST = 16
    QUEUE_SECONDS = 0.5

    def __init__(self) -> None:
        self.size = 2
        self._fastest = float("inf")

    def measured(self, seconds: float) -> None:
        self._fastest = min(self._fastest, seconds)
        if seconds - self._fastest < self.QUEUE_SECONDS:
            self.size = min(self.size + 1, self.MOST)
        else:
            self.size = max(self.size - 1, 2)
