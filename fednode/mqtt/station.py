"""Runs roles over MQTT in one process: a network loop, and threads for training, coding and the disk."""

import asyncio
import mmap
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import Any, Protocol, TypeVar

from fednode.errors import FednodeError
from fednode.flow import Pending, Timer
from fednode.jobs import Described, Engine, Failure, Score, ScoreJob, Trained, TrainJob
from fednode.mqtt.address import Broker
from fednode.mqtt.connection import Connection
from fednode.mqtt.reports import Reports
from fednode.mqtt.workers import Worker
from fednode.roles.cast import Cast
from fednode.roles.faults import fault_plan
from fednode.roles.host import Checkpoint, Outcome, Workshop
from fednode.roles.role import Role
from fednode.runs.checkpoints import save_checkpoints
from fednode.runs.files import writing
from fednode.runs.folder import checkpoint_path
from fednode.runs.journal import Journal
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.records import Began, Overview, Record
from fednode.wire.codecs.coder import Coder
from fednode.wire.layout import Part
from fednode.wire.letters import Blob
from fednode.wire.mailroom import Mailroom
from fednode.wire.shaping import ShapedLink

T = TypeVar("T")
INLINE_BYTES = 128 * 1024
"""Coding a model this small takes less time than handing it to a thread."""
PARTING_SECONDS = 2.0


class Desk(Protocol):
    """Where a station's news goes."""

    path: Path
    journal: Journal

    def record(self, record: Record) -> None: ...

    def retire(self, node: str, outcome: Outcome) -> None: ...

    def notice(self, text: str) -> None: ...


class MqttHost:
    def __init__(self, station: "Station", node: str) -> None:
        self._station, self._node, self.workshop = station, node, station.workshop
        self.now = station.loop.time
        config = station.cast.config
        client_id = f"fednode-{config.name}-{node}-{station.cast.instance}"
        notify = station.desk.notice if station.speaks_for(node) else lambda _text: None
        self.connection = Connection(station.broker, client_id, station.loop, station.dialler, notify)
        self._configure_connection(config)
        self.link = ShapedLink(self.connection, self)
        self._inline = False
        leads = node == COORDINATOR or config.mode == "decentralized"
        self.reports = (
            Reports(node, config.name, self.connection, private=config.privacy is not None) if leads else None
        )

    def report(self, record: Record) -> None:
        self._station.report(record)
        if self.reports:
            if isinstance(record, Began) and self._station.overview:
                self.reports.introduce(self._station.overview)
            self.reports.add(record)
            if record.round >= self._station.cast.config.rounds:  # The connection is about to close.
                self.reports.flush()

    def after(self, seconds: float, callback: Callable[[], None]) -> Timer:
        return self._station.loop.call_later(seconds, callback)

    def configure(self, config: Config) -> None:
        self._configure_connection(config)
        self.link.reshape(fault_plan(config).shape(self._node), config.seed, self._node)

    def _configure_connection(self, config: Config) -> None:
        self.connection.configure(config.round.keepalive, expiry=config.round.deadline + 60)

    def introduce(self, config: Config, subject: Described) -> None:
        self._station.on_ready(config, subject)

    def coder(self, config: Config, parts: Sequence[Part]) -> Coder:
        coder = Coder(config.codec, parts)
        self._inline = coder.raw_size <= INLINE_BYTES
        return coder

    def compute(self, work: Callable[[], T]) -> Pending[T]:
        if not self._inline:
            return self._station.computer.submit(work)
        pending: Pending[T] = Pending()
        return pending.settle(work)

    def learn(self, work: Callable[[], T]) -> Pending[T]:
        return self._station.trainer.submit(work)

    def train(self, engine: Engine, job: TrainJob) -> Pending[Trained | Failure]:
        return self.learn(lambda: engine.train([job])[0])

    def score(self, engine: Engine, job: ScoreJob) -> Pending[Score | Failure | None]:
        return self.learn(lambda: engine.score([job])[0])

    def spill(self, blob: Blob) -> Pending[Blob]:
        return self._station.disk.submit(lambda: _on_disk(blob, self._station.desk.path))

    def save(self, checkpoint: Checkpoint) -> Pending[None]:
        desk = self._station.desk
        desk.journal.flush()

        def write() -> None:
            desk.journal.sync()
            save_checkpoints(checkpoint_path(desk.path, self._node), {self._node: checkpoint})
            if self.reports and self._station.cast.config.privacy:
                self._station.loop.call_soon_threadsafe(partial(self.reports.flush, saved=True))

        return self._station.disk.submit(write)

    def finish(self, outcome: Outcome) -> None:
        self._station.finish(self._node, outcome)


def _on_disk(blob: Blob, folder: Path) -> Blob:
    # In the run's folder, as the system's temporary one is often memory.
    with writing(folder), tempfile.TemporaryFile(dir=folder) as file:
        file.write(blob.data)
        file.flush()
        return Blob(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)), blob.size, blob.sha256)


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
        for host in self._hosts:
            host.connection.close(clean=False)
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
