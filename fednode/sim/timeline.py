"""The virtual clock: runs callbacks in the order of their time, then of their scheduling."""

import heapq
from collections import deque
from collections.abc import Callable
from itertools import count

from fednode.flow import at_once


class Event:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self.callback = None


class Timeline:
    def __init__(self, start: float = 0) -> None:
        self.time = start
        self.stopped = False
        self._due: deque[Callable[[], None]] = deque()
        self.soon = self._due.append
        """Runs a callback at the present time, after those that are already due."""
        self._later: list[tuple[float, int, Event]] = []
        self._sequence = count()
        self._sweep_at = 1024

    def now(self) -> float:
        return self.time

    def after(self, seconds: float, callback: Callable[[], None]) -> Event:
        event = Event(callback)
        heapq.heappush(self._later, (self.time + seconds, next(self._sequence), event))
        if len(self._later) > self._sweep_at:  # Most deadlines are cancelled long before their time.
            self._later[:] = [entry for entry in self._later if entry[2].callback]
            heapq.heapify(self._later)
            self._sweep_at = 1024 + 2 * len(self._later)
        return event

    compute = staticmethod(at_once)

    def run(self) -> None:
        """Until it is stopped, or nothing is left to happen."""
        due, later = self._due, self._later
        while not self.stopped:
            if due:
                due.popleft()()
            elif not later:
                return
            else:
                time, _, event = heapq.heappop(later)
                if event.callback:
                    self.time = time
                    event.callback()
