"""Runs roles over MQTT in one process: a network loop, and threads for training, coding and the disk."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Event, Thread
from typing import Any, Protocol

from fednode.errors import FednodeError
from fednode.jobs import Described
from fednode.mqtt.address import Broker
from fednode.mqtt.host import MqttHost
from fednode.mqtt.workers import Worker
from fednode.roles.cast import Cast
from fednode.roles.host import Outcome, Workshop
from fednode.roles.role import Role
from fednode.runs.journal import Journal
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.records import Overview, Record
from fednode.wire.mailroom import Mailroom

PARTING_SECONDS = 2.0


class Desk(Protocol):
    """Where a station's news goes."""

    path: Path
    journal: Journal

    def record(self, record: Record) -> None: ...

    def retire(self, node: str, outcome: Outcome) -> None: ...

    def notice(self, text: str) -> None: ...


class Station:
    def __init__(
        self, broker: Broker, cast: Cast, nodes: Sequence[str], workshop: Workshop, desk: Desk, *, quiet: bool = False
    ) -> None:
        """A `quiet` station leaves it to another to say that the broker is lost."""
        self.broker, self.cast, self.workshop, self.desk = broker, cast, workshop, desk
        self._nodes, self._quiet = nodes, quiet
        self.loop = asyncio.SelectorEventLoop()
        self.loop.set_exception_handler(self._on_exception)
        self.trainer, self.computer = Worker("training", self.loop), Worker("coding", self.loop)
        self.disk, self.dialler = Worker("disk", self.loop), Worker("connecting", self.loop)
        self.on_ready: Callable[[Config, Described], None] = lambda _config, _subject: None
        self.on_leaving: Callable[[], None] = lambda: None
        self.overview: Overview | None = None
        self.outcomes: dict[str, Outcome] = {}
        self.failure: FednodeError | None = None
        self.interrupted = False
        self._holds = 0
        self._roles: list[Role] = []
        self._hosts: list[MqttHost] = []
        self._crash: BaseException | None = None
        self._flush_due = False

    def speaks_for(self, node: str) -> bool:
        return not self._quiet and node == self._nodes[0]

    def hold(self) -> None:
        """Keeps the loop running until `release`, even with no role left."""
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        if self._holds == 0:
            self.loop.stop()

    def run(self) -> None:
        """Until every role has ended. The loop has its own thread, so that this also works inside a notebook's."""
        stopped = Event()

        def serve() -> None:
            try:
                self.loop.run_forever()
            finally:
                stopped.set()

        self.loop.call_soon(self._start)
        Thread(target=serve, name="fednode network", daemon=True).start()
        try:
            stopped.wait()
        except KeyboardInterrupt:
            self.loop.call_soon_threadsafe(self.interrupt)
            stopped.wait(2 * PARTING_SECONDS)
        finally:
            for worker, seconds in ((self.disk, None), (self.computer, None), (self.dialler, 0), (self.trainer, 0.2)):
                worker.stop(seconds)
        deadline = self.loop.time() + PARTING_SECONDS / 2
        for host in self._hosts:
            host.connection.close(clean=False)
            host.connection.see_off(deadline)
        self.loop.close()
        if self._crash:
            raise self._crash

    def interrupt(self) -> None:
        self.interrupted = True
        self._leave()
        for role in self._roles:
            role.interrupt()

    def _leave(self) -> None:
        self.loop.call_later(PARTING_SECONDS, self.loop.stop)
        self.on_leaving()

    def fail(self, error: FednodeError) -> None:
        """Ends the whole run."""
        if self.failure is None:
            self.failure = error
            self._leave()
            for role in self._roles:
                role.fail(error)

    def fail_if(self, condition: Callable[[], bool], error: FednodeError) -> None:
        """Checks twice a second."""
        if condition():
            self.fail(error)
        else:
            self.loop.call_later(0.5, self.fail_if, condition, error)

    def report(self, record: Record) -> None:
        record.stamp(time.time())
        try:
            self.desk.record(record)
        except FednodeError as error:
            self.loop.call_soon(self.fail, error)
        if not self._flush_due:
            self._flush_due = True
            self.loop.call_later(0.05, self._flush)

    def finish(self, node: str, outcome: Outcome) -> None:
        self.outcomes[node] = outcome
        if self.failure is None:
            self.desk.retire(node, outcome)
        if outcome.error and outcome.error.exit_status == 2:  # A mistake in the set-up is never passed over.
            self.fail(outcome.error)
        elif node == COORDINATOR:
            self._leave()
        self.release()

    def _flush(self) -> None:
        self._flush_due = False
        self.desk.journal.flush()
        for host in self._hosts:
            if host.reports:
                host.reports.flush()

    def _start(self) -> None:
        for node in self._nodes:
            self.hold()
            host = MqttHost(self, node)
            self._hosts.append(host)
            self._roles.append(self.cast.role(node, host, Mailroom(node, self.cast.config.name, host.link, host)))
            self._roles[-1].start()
        self._tick()

    def _tick(self) -> None:
        self.loop.call_later(0.5, self._tick)
        for host in self._hosts:
            host.connection.tick()

    def _on_exception(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception") or RuntimeError(context["message"])
        if isinstance(error, FednodeError):
            self.fail(error)
        else:  # A bug must end the process, not leave it waiting.
            self._crash = self._crash or error
            self.loop.stop()
