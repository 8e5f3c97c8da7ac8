"""The origin's side of a pulled transfer: publishes retained chunks when asked, and clears them afterwards."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from fednode.flow import Scheduler
from fednode.schemas.messages import CHUNK_BYTES, Ledger
from fednode.wire.letters import Blob, Traffic, chunk_count, dump
from fednode.wire.link import Link, Window

MAX_LEDGER = 128
MOST_CLEARINGS = 16_384
"""On their way at once. A connection has only 65,535 packet ids."""


@dataclass(eq=False)
class Stock:
    """One blob on offer."""

    topic: str
    blob: Blob
    holders: int = 0
    listed: bool = False
    underway: set[int] = field(default_factory=set)
    published: set[int] = field(default_factory=set)


class Depot:
    def __init__(self, root: str, link: Link, scheduler: Scheduler, traffic: Traffic) -> None:
        self._root, self._link, self._scheduler, self._traffic = root, link, scheduler, traffic
        self._stocks: dict[str, Stock] = {}
        self._queue: deque[tuple[Stock, int]] = deque()
        self._window = Window()
        self._in_flight = 0
        self._uncleared: dict[str, int] = {}
        """Blobs that are being cleared, with how many of their chunks are left."""
        self._clearings = 0
        self._listed: dict[str, int] = {}
        """Blobs that may have chunks on the broker, with their chunk counts."""

    def hold(self, topic: str, blob: Blob) -> Stock:
        stock = self._stocks.setdefault(topic, Stock(topic, blob))
        stock.holders += 1
        if self._uncleared.pop(topic, 0):
            stock.listed = True
        return stock

    def release(self, stock: Stock) -> None:
        stock.holders -= 1
        if stock.holders == 0:
            del self._stocks[stock.topic]
            if stock.listed:
                self._clear(stock.topic)

    def supply(self, stock: Stock, ranges: Iterable[tuple[int, int]], *, again: bool) -> bool:
        """Returns whether the broker has taken all of these chunks."""
        count, through = chunk_count(stock.blob.size), True
        if not stock.listed:
            stock.listed, self._listed[stock.topic] = True, count
            self._publish_ledger()
        for first, stop in ranges:
            for index in range(first, min(stop, count)):
                if index not in stock.underway and (again or index not in stock.published):
                    stock.underway.add(index)
                    (self._queue.appendleft if again else self._queue.append)((stock, index))
                through &= index not in stock.underway
        self._pump()
        return through

    def on_ledger(self, ledger: Ledger) -> None:
        """Learns what an earlier connection or process left on the broker."""
        self._listed |= {
            f"{self._root}/{name}": count for name, count in ledger.blobs.items() if set(name).isdisjoint("+#\0")
        }

    def on_ready(self, *, remembered: bool) -> None:
        for stock in self._stocks.values():
            if not remembered:
                stock.published.clear()
            stock.listed = stock.topic in self._listed
        for topic in self._listed.keys() - self._stocks.keys():
            self._clear(topic)
        if self._listed:
            self._publish_ledger()

    def on_disconnect(self) -> None:
        self._queue.clear()
        self._uncleared.clear()
        self._in_flight, self._clearings, self._window = 0, 0, Window()
        for stock in self._stocks.values():
            stock.underway.clear()

    def _pump(self) -> None:
        while self._queue and self._in_flight < self._window.size:
            stock, index = self._queue.popleft()
            if stock.holders:
                chunk = bytes(memoryview(stock.blob.data)[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES])
                self._in_flight += 1
                self._traffic.published += len(chunk)
                acknowledged = partial(self._on_acknowledged, stock, index, self._scheduler.now())
                self._link.publish(f"{stock.topic}.{index}", chunk, retain=True, expires=True, then=acknowledged)

    def _on_acknowledged(self, stock: Stock, index: int, sent_at: float) -> None:
        self._in_flight -= 1
        self._window.measured(self._scheduler.now() - sent_at)
        stock.underway.discard(index)
        stock.published.add(index)
        self._pump()

    def _clear(self, topic: str) -> None:
        if count := self._listed.get(topic):
            self._uncleared[topic] = count
            self._send_clearings()

    def _send_clearings(self) -> None:
        while self._uncleared and self._clearings < MOST_CLEARINGS:
            topic, left = self._uncleared.popitem()
            count = min(left, MOST_CLEARINGS - self._clearings)
            self._clearings += count
            if left > count:
                self._uncleared[topic] = left - count
            for index in reversed(range(left - count, left)):
                then = partial(self._on_cleared, topic, count, whole=index == 0) if index == left - count else None
                self._link.publish(f"{topic}.{index}", b"", retain=True, then=then)

    def _on_cleared(self, topic: str, count: int, *, whole: bool) -> None:
        self._clearings -= count
        if whole and topic not in self._stocks and topic not in self._uncleared:
            self._listed.pop(topic, None)
            self._publish_ledger()
        self._send_clearings()

    def _publish_ledger(self) -> None:
        newest = list(self._listed.items())[-MAX_LEDGER:]
        blobs = {topic.removeprefix(f"{self._root}/"): count for topic, count in newest}
        self._link.publish(f"{self._root}/ledger", dump(Ledger(v=1, blobs=blobs)) if blobs else b"", retain=True)

    def close(self) -> None:
        """Called once every blob is released. The clearings go out ahead of this, in order."""
        if self._listed:
            self._listed = dict(self._uncleared)
            self._publish_ledger()
