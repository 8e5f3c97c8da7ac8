"""A simulation that keeps a run's folder."""

import time

from fednode.errors import FednodeError
from fednode.roles.cast import Cast
from fednode.roles.host import Checkpoint, Outcome, Workshop
from fednode.runs.checkpoints import save_checkpoints
from fednode.runs.folder import checkpoint_path
from fednode.runs.recorder import Ending, Recorder
from fednode.schemas.base import EVERYONE
from fednode.schemas.records import Record
from fednode.sim.world import World

STORE_SECONDS = 1.0
STORE_SHARE = 0.03
"""A simulation repeats itself exactly, so it spends no more of its time than this on checkpoints."""


class RecordedWorld(World):
    """All checkpoints go into one file together, which is like every node's crashing at the same moment."""

    def __init__(self, cast: Cast, workshop: Workshop, recorder: Recorder) -> None:
        super().__init__(cast, workshop, recorder.virtual_time)
        self._recorder = recorder
        self._checkpoints = recorder.folder.checkpoints
        self._store_at = time.monotonic() + STORE_SECONDS

    def report(self, record: Record) -> None:
        record.stamp(time.time(), self.timeline.time)
        self._recorder.record(record)
        if record.event == "round":
            self._recorder.journal.flush()

    def save(self, node: str, checkpoint: Checkpoint) -> None:
        self._checkpoints[node] = checkpoint
        if time.monotonic() > self._store_at:
            self._store()

    def finish(self, node: str, outcome: Outcome) -> None:
        self._recorder.retire(node, outcome)
        super().finish(node, outcome)

    def _store(self) -> None:
        began = time.monotonic()
        self._recorder.journal.flush()
        self._recorder.journal.sync()
        if self._checkpoints:
            save_checkpoints(checkpoint_path(self._recorder.path, EVERYONE), self._checkpoints)
        self._store_at = time.monotonic() + max(STORE_SECONDS, (time.monotonic() - began) / STORE_SHARE)

    def play(self) -> Ending:
        failure, interrupted = None, False
        try:
            self.run()
        except KeyboardInterrupt:
            interrupted = True
        except FednodeError as error:
            failure = error
        try:
            self._store()
        except FednodeError as error:
            failure = failure or error
        return self._recorder.close(self.outcomes, failure, interrupted=interrupted)
