"""The receiver's side of a pulled transfer: subscribes to a window of exact chunk topics, and asks for repairs."""

from collections.abc import Callable, Iterable
from hashlib import sha256

import numpy as np

from fednode.flow import Scheduler, Timer
from fednode.schemas.messages import CHUNK_BYTES, MAX_RANGES, Need
from fednode.wire.letters import Refusal, chunk_count
from fednode.wire.link import Link, Window

FIRST_STALL_SECONDS = 1.0
LONGEST_STALL_SECONDS = 8.0
MOST_CHECKS = 32
FILTERS_PER_REQUEST = 8

Ask = Callable[[Need], None]


def ranges_of(indices: Iterable[int]) -> tuple[tuple[int, int], ...]:
    """Rising indices as runs. Past the limit, the last run takes in all that follow."""
    runs: list[list[int]] = []
    for index in indices:
        if runs and (runs[-1][1] == index or len(runs) == MAX_RANGES):
            runs[-1][1] = index + 1
        else:
            runs.append([index, index + 1])
    return tuple((first, stop) for first, stop in runs)


class Pull:
    def __init__(self, letter_id: str, topic: str, size: int, link: Link, scheduler: Scheduler, ask: Ask) -> None:
        self.letter_id, self.topic = letter_id, topic
        self._link, self._scheduler, self._ask = link, scheduler, ask
        self.data = np.empty(size, np.uint8).data
        self._count = chunk_count(size)
        self._next = 0
        self._subscribed: dict[int, float] = {}
        self._arrived: list[int] = []
        """Chunks that are here but still subscribed to."""
        self._window = Window()
        self._timer: Timer | None = None
        self._pause = FIRST_STALL_SECONDS
        self._received = self._checks = 0
        self._overdue: dict[int, list[int]] = {}

    @property
    def complete(self) -> bool:
        return self._received == self._count

    def digest(self) -> str:
        return sha256(self.data).hexdigest()

    def start(self) -> None:
        """Also goes on after a new connection, which has no subscriptions."""
        self._arrived.clear()
        self._overdue.clear()
        self._subscribed = dict.fromkeys(self._subscribed, self._scheduler.now())
        self._in_batches(self._link.subscribe, list(self._subscribed))
        self._widen()
        self.remind()

    def remind(self, *, again: bool = False) -> None:
        """Tells the origin all that is still missing."""
        missing = ranges_of([*self._subscribed, *range(self._next, self._count)])
        self._ask(Need(v=1, id=self.letter_id, ranges=missing, again=again))
        self._pause = FIRST_STALL_SECONDS
        self._watch()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._in_batches(self._link.unsubscribe, [*self._arrived, *self._subscribed])
        self._arrived, self._subscribed = [], {}

    def on_chunk(self, index: int, payload: bytes) -> None:
        if index not in self._subscribed:
            return
        start = index * CHUNK_BYTES
        expected = min(CHUNK_BYTES, len(self.data) - start)
        if len(payload) != expected:
            raise Refusal(
                "truncated" if len(payload) < expected else "oversized", f"chunk {index} has {len(payload):,} bytes"
            )
        self.data[start : start + expected] = payload
        self._received += 1
        self._pause = FIRST_STALL_SECONDS
        self._window.measured(self._scheduler.now() - self._subscribed.pop(index))
        self._arrived.append(index)
        if len(self._subscribed) <= self._window.size // 2 and self._next < self._count:
            self._widen()
            self._in_batches(self._link.unsubscribe, self._arrived)
            self._arrived = []

    def _widen(self) -> None:
        fresh = range(self._next, min(self._count, self._next + self._window.size - len(self._subscribed)))
        self._next += len(fresh)
        self._subscribed |= dict.fromkeys(fresh, self._scheduler.now())
        self._in_batches(self._link.subscribe, list(fresh))

    def _in_batches(self, request: Callable[[list[str]], None], indices: list[int]) -> None:
        for first in range(0, len(indices), FILTERS_PER_REQUEST):
            request([f"{self.topic}.{index}" for index in indices[first : first + FILTERS_PER_REQUEST]])

    def _watch(self) -> None:
        if self._timer:
            self._timer.cancel()
        oldest = next(iter(self._subscribed), None)
        self._timer = self._scheduler.after(self._pause, lambda: self._check(oldest))

    def _check(self, oldest: int | None) -> None:
        if oldest not in self._subscribed:
            self._watch()
            return
        # The origin's answer queues behind any chunks on their way here, so it tells slow from lost.
        self._checks += 1
        self._overdue = {check: chunks for check, chunks in self._overdue.items() if check > self._checks - MOST_CHECKS}
        self._overdue[self._checks] = list(self._subscribed)
        self._ask(Need(v=1, id=self.letter_id, ranges=ranges_of(self._subscribed), check=self._checks))
        self._pause = min(self._pause * 1.5, LONGEST_STALL_SECONDS)
        self._watch()

    def on_supplied(self, check: int) -> None:
        if lost := [index for index in self._overdue.pop(check, ()) if index in self._subscribed]:
            self._overdue.clear()  # The other checks were sent before this repair.
            self._ask(Need(v=1, id=self.letter_id, ranges=ranges_of(lost), again=True))
