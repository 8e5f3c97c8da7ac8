"""What one role gets of its station: a connection, the worker threads and the run's folder."""

import mmap
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from fednode.flow import Pending, Timer, at_once
from fednode.jobs import Described, Engine, Failure, Score, ScoreJob, Trained, TrainJob
from fednode.mqtt.connection import Connection
from fednode.mqtt.reports import Reports
from fednode.roles.faults import fault_plan
from fednode.roles.host import Checkpoint, Outcome
from fednode.runs.checkpoints import save_checkpoints
from fednode.runs.files import writing
from fednode.runs.folder import checkpoint_path
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.records import Began, Record
from fednode.wire.codecs.coder import Coder
from fednode.wire.layout import Part
from fednode.wire.letters import Blob
from fednode.wire.shaping import ShapedLink

if TYPE_CHECKING:
    from fednode.mqtt.station import Station

T = TypeVar("T")
INLINE_BYTES = 128 * 1024
"""Coding a model this small takes less time than handing it to a thread."""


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
        return at_once(work) if self._inline else self._station.computer.submit(work)

    def learn(self, work: Callable[[], T]) -> Pending[T]:
        return self._station.trainer.submit(work)

    def train(self, engine: Engine, job: TrainJob) -> Pending[Trained | Failure]:
        return self.learn(lambda: engine.train([job])[0])

    def score(self, engine: Engine, job: ScoreJob) -> Pending[Score | Failure | None]:
        return self.learn(lambda: engine.score([job])[0])

    def pace(self, examples: int) -> Pending[None]:
        return at_once(lambda: None)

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
