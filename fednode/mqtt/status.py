"""Reads what a federation has left on its status boards, without taking part in it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from fednode.errors import FednodeError
from fednode.mqtt.address import Broker
from fednode.mqtt.connection import Connection
from fednode.mqtt.workers import Worker
from fednode.schemas.messages import MAX_HEADER_BYTES, Progress, Status
from fednode.wire.letters import Refusal, load
from fednode.wire.link import Onlooker
from fednode.wire.topics import Topics, parse

QUIET_SECONDS = 0.4
"""MQTT does not mark the end of the retained messages, so a pause does."""
LONGEST_SECONDS = 5.0


@dataclass
class Sighting:
    status: Status | None = None
    progress: Progress | None = None


class Survey(Onlooker):
    def __init__(self, broker: Broker, federation: str | None, notify: Callable[[str], None] = lambda _: None) -> None:
        self._topics = Topics(federation or "+")
        self._loop = asyncio.SelectorEventLoop()
        self._dialler = Worker("connecting", self._loop)
        self._connection = Connection(broker, "fednode-status", self._loop, self._dialler, notify)
        self._seen: dict[str, dict[str, Sighting]] = {}
        self._error: FednodeError | None = None
        self._timer: asyncio.TimerHandle | None = None

    def take(self) -> dict[str, dict[str, Sighting]]:
        """By federation, then by participant."""
        try:
            self._connection.open(self)
            self._loop.run_forever()
        finally:
            self._connection.close(clean=True)
            self._dialler.stop(0)
            self._loop.close()
        if self._error:
            raise self._error
        return self._seen

    def on_connect(self) -> None:
        self._connection.subscribe([self._topics.board("+", "status"), self._topics.board("+", "progress")])
        self._loop.call_later(LONGEST_SECONDS, self._loop.stop)
        self._wait_for_more()

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if retained:
            self._wait_for_more()
        if address := parse(topic):
            sighting = self._seen.setdefault(topic.split("/")[1], {}).setdefault(address.sender, Sighting())
            try:
                if address.kind == "status":
                    sighting.status = load(Status, payload, MAX_HEADER_BYTES)
                else:
                    sighting.progress = load(Progress, payload, MAX_HEADER_BYTES)
            except Refusal:
                return

    def on_refused(self, error: FednodeError) -> None:
        self._error = error
        self._loop.stop()

    def _wait_for_more(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(QUIET_SECONDS, self._loop.stop)
