"""Follows the federations on a broker. It subscribes, and never publishes, so no node can tell that it is there."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from pydantic import ValidationError

from fednode.errors import FednodeError
from fednode.mqtt.address import Broker
from fednode.mqtt.connection import Connection
from fednode.mqtt.workers import Worker
from fednode.report.attendance import MOST_NODES, short
from fednode.report.feed import Feed
from fednode.report.story import Story
from fednode.runs.journal import parse_record
from fednode.schemas.base import COORDINATOR
from fednode.schemas.messages import CHUNK_BYTES, MAX_HEADER_BYTES, Progress, Status
from fednode.schemas.records import Began, Overview, Record
from fednode.wire.letters import Refusal, load
from fednode.wire.link import Onlooker
from fednode.wire.topics import Topics, parse

MOST_FEDERATIONS = 16
_BOARDS = ("status", "overview", "progress", "report")


class _Federation:
    def __init__(self, name: str) -> None:
        self.story = Story(name)
        self._statuses: dict[str, Status] = {}
        self._progress: Progress | None = None
        self._at_rest = False
        """Every leader has ended, and none has begun since."""

    def on_status(self, sender: str, status: Status) -> None:
        if sender in self._statuses or len(self._statuses) <= MOST_NODES:
            self._statuses[sender] = status
            if status.error and sender != COORDINATOR:
                self.story.attendance.note(self.story.attendance.round, sender, "failed", status.error)

    def on_progress(self, sender: str, progress: Progress) -> None:
        if sender == COORDINATOR:
            self._progress = progress

    def on_record(self, sender: str, record: Record) -> None:
        if not self._may_report(sender) or not (record.by == sender or isinstance(record, Overview)):
            return
        if isinstance(record, Began):
            if not record.round and (sender == COORDINATOR or self._at_rest):
                self.story = self.story.anew()
            self._at_rest = False
        self.story.add(record)

    def _may_report(self, sender: str) -> bool:
        """A client has no say in what the page shows of its federation."""
        if sender == COORDINATOR:
            return True
        led = COORDINATOR in self._statuses and self._statuses[COORDINATOR].state == "online"
        return not led and sender in self._statuses and self._statuses[sender].role == "peer"

    def _leads(self, node: str, status: Status) -> bool:
        """Statuses outlast their runs, so a former run's are passed over."""
        if status.role == "client" or status.state == "online" or not self.story.settings:
            return status.role != "client"
        return node in self.story.attendance.nodes if self.story.decentralized else node == COORDINATOR

    def settle(self) -> None:
        """Brings the story in line with the status boards."""
        story, statuses = self.story, self._statuses
        leaders = [status for node, status in statuses.items() if self._leads(node, status)]
        states = {status.state for status in leaders}
        state = next((state for state in ("online", "finished", "failed", "offline") if state in states), "waiting")
        story.status = "running" if state == "online" else state
        story.error = short(next((one.error for one in leaders if one.error and state == "failed"), ""), 2000)
        self._at_rest |= state not in ("online", "waiting")
        if not story.rounds.peers:
            for node in statuses:
                story.attendance.place(node)
        story.absent = {node for node, status in statuses.items() if status.state in ("offline", "failed")}
        progress = self._progress
        current = progress and not story.decentralized and any(one.instance == progress.instance for one in leaders)
        story.awaited = (list(progress.waiting_for), progress.waiting_count) if progress and current else None
        story.remarks = {key: text for key, text in story.remarks.items() if key not in ("history", "privacy")}
        if (first := story.rounds.first) > 1:
            story.remarks["history"] = f"A broker keeps no history, so curves and totals start at round {first}."
        elif not first and self._at_rest:
            story.remarks["history"] = "A broker keeps no history. To see this run's rounds, open its folder."
        if any(key.startswith("privacy.") for key in story.settings):
            story.remarks["privacy"] = "A private run publishes only its scores and budget. Its folder has the rest."


class BrokerFeed(Feed, Onlooker):
    def __init__(self, broker: Broker, name: str | None) -> None:
        super().__init__(f"Waiting for {f'the federation {name}' if name else 'a federation'} at {broker}")
        self._broker, self._topics = broker, Topics(name or "+")
        self._federations: dict[str, _Federation] = {}
        self._settled = 0
        self.problem = f"Connecting to the broker at {broker}"

    def open(self, on_failure: Callable[[FednodeError], None]) -> None:
        self._loop, self._on_failure = asyncio.get_running_loop(), on_failure
        self._dialler = Worker("connecting", self._loop)
        self._connection = Connection(self._broker, "fednode-dashboard", self._loop, self._dialler, lambda _: None)
        self._connection.open(self)
        self._tick()

    def _tick(self) -> None:
        self._connection.tick()
        self.poll()
        self._timer = self._loop.call_later(1, self._tick)

    def poll(self) -> None:
        if self._settled != self.version:
            self._settled = self.version
            for federation in self._federations.values():
                federation.settle()
            stories = [federation.story for federation in self._federations.values()]
            self.stories = sorted(stories, key=lambda story: (story.status != "running", story.name))

    def close(self) -> None:
        self._timer.cancel()
        self._connection.close(clean=True)
        self._dialler.stop(0)

    def on_connect(self) -> None:
        self._connection.subscribe([self._topics.board("+", board) for board in _BOARDS])
        self.problem, self.version = "", self.version + 1

    def on_disconnect(self) -> None:
        self.problem, self.version = f"Lost the broker at {self._broker}. Trying again.", self.version + 1

    def on_refused(self, error: FednodeError) -> None:
        self._on_failure(error)

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if not payload or not (address := parse(topic)):
            return
        name = topic.split("/")[1]
        if name not in self._federations:
            if len(self._federations) == MOST_FEDERATIONS:
                self.problem = f"Only {MOST_FEDERATIONS} federations are shown. Choose one with --name."
                return
            self._federations[name] = _Federation(name)
        federation, sender = self._federations[name], address.sender
        self.version += 1
        with suppress(Refusal):
            match address.kind:
                case "status":
                    federation.on_status(sender, load(Status, payload, MAX_HEADER_BYTES))
                case "progress":
                    federation.on_progress(sender, load(Progress, payload, MAX_HEADER_BYTES))
                case "overview":
                    federation.on_record(sender, load(Overview, payload, CHUNK_BYTES))
                case "report" if len(payload) <= CHUNK_BYTES:
                    for line in payload.splitlines():
                        with suppress(ValidationError):
                            federation.on_record(sender, parse_record(line))
