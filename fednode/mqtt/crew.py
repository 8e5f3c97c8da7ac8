"""The worker processes among which `fednode run` spreads its nodes."""

import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Thread
from typing import Any

from fednode.errors import FednodeError, RunError, name_some
from fednode.mqtt.address import Broker
from fednode.mqtt.broker_guard import allow_many_connections
from fednode.mqtt.station import Station
from fednode.processes import can_fork, fork, forks_can_train
from fednode.roles.cast import Cast
from fednode.roles.host import Outcome, Workshop
from fednode.runs.folder import EVENTS
from fednode.runs.journal import Journal
from fednode.runs.recorder import Recorder
from fednode.schemas.base import COORDINATOR
from fednode.schemas.records import Overview, Record, Waiting
from fednode.usercode import blamed_on


@dataclass
class Shift:
    """All that a worker needs."""

    broker: Broker
    cast: Cast
    nodes: Sequence[str]
    workshop: Workshop
    path: Path
    overview: Overview


class PipeDesk:
    """A worker writes its own records and checkpoints, and tells its parent what it wrote."""

    def __init__(self, shift: Shift, pipe: "Connection[Any, Any]") -> None:
        self.path, self.journal, self._pipe = shift.path, Journal(shift.path / EVENTS), pipe
        self._of_peers = not shift.cast.config.coordinated

    def record(self, record: Record) -> None:
        if not isinstance(record, Waiting):
            self.journal.append(record)
        if self._of_peers or not isinstance(record, Waiting):
            self.tell(record)

    def retire(self, node: str, outcome: Outcome) -> None:
        self.tell((node, outcome))

    def notice(self, text: str) -> None:
        self.tell(text)

    def tell(self, news: object) -> None:
        with suppress(OSError):  # The parent has died, and this process is about to.
            self._pipe.send(news)


def _work(shift: Shift | None, pipe: "Connection[Any, Any]", inherited: Sequence["Connection[Any, Any]"]) -> None:
    def obey_parent() -> None:
        with suppress(EOFError, OSError, RuntimeError):
            while pipe.recv_bytes():
                station.loop.call_soon_threadsafe(station.interrupt)
        if not station.loop.is_closed():  # The parent has died.
            os._exit(1)

    for other in inherited:
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    allow_many_connections()
    if sys.platform != "win32":  # Else a child that the user's code forks would hide this worker's end.
        os.register_at_fork(after_in_child=pipe.close)
    if shift is None:
        shift = pickle.loads(pipe.recv_bytes())
    desk = PipeDesk(shift, pipe)
    quiet = shift.cast.config.coordinated or shift.nodes[0] != shift.cast.config.node_ids[0]
    station = Station(shift.broker, shift.cast, shift.nodes, shift.workshop, desk, quiet=quiet)
    station.overview = shift.overview
    Thread(target=obey_parent, daemon=True).start()
    try:
        station.run()
        desk.journal.flush()
    except FednodeError as error:
        station.failure = station.failure or error
    if station.failure:
        desk.tell(station.failure)
    sys.stdout.flush()
    os._exit(0)


class Crew:
    def __init__(
        self, broker: Broker, cast: Cast, workshop: Workshop, recorder: Recorder, overview: Overview, processes: int
    ) -> None:
        """Starts the workers. Forking shares the data and the imports, and is safe as no connection is open yet."""
        self._recorder, self._coordinated = recorder, cast.config.coordinated
        forking = can_fork() and cast.config.device == "cpu" and forks_can_train()
        unbriefed: dict[Connection[Any, Any], bytes] = {}
        self._workers: dict[Connection[Any, Any], tuple[BaseProcess, Sequence[str]]] = {}
        self.outcomes: dict[str, Outcome] = {}
        for first in range(processes):
            nodes = cast.config.node_ids[first::processes]
            shift = Shift(broker, cast, nodes, workshop, recorder.path, overview)
            ours, theirs = multiprocessing.Pipe()
            if forking:
                process = fork(_work, shift, theirs, [ours, *self._workers])
            else:
                unbriefed[ours] = _pickled(shift)
                process = multiprocessing.get_context("spawn").Process(target=_work, args=(None, theirs, []))
                process.start()
            theirs.close()
            self._workers[ours] = (process, nodes)
        self._all = [process for process, _ in self._workers.values()]
        # Not as an argument: starting a process blocks for ever if it dies before it has read a large one.
        for pipe, brief in unbriefed.items():
            with suppress(OSError):
                pipe.send_bytes(brief)

    def report_to(self, station: Station) -> None:
        self._station = station
        station.on_leaving = self.dismiss
        for pipe in self._workers:
            station.hold()
            Thread(target=self._relay, args=(pipe, station.loop.call_soon_threadsafe), daemon=True).start()

    def _relay(self, pipe: "Connection[Any, Any]", call: Callable[..., object]) -> None:
        try:
            while True:
                try:
                    call(self._on_news, pipe.recv())
                except (EOFError, OSError):
                    call(self._on_exit, pipe)
                    return
        except RuntimeError:  # The loop has closed.
            return

    def _on_news(self, news: Record | tuple[str, Outcome] | str | FednodeError) -> None:
        if isinstance(news, Record):
            self._recorder.observe(news)
        elif isinstance(news, str):
            self._recorder.notice(news)
        elif isinstance(news, FednodeError):
            self._station.fail(news)
        else:
            node, outcome = news
            self.outcomes[node] = outcome
            if outcome.error and outcome.error.exit_status == 2:
                self._station.fail(outcome.error)
            elif self._station.failure is None and not self._station.interrupted:
                self._recorder.retire(node, outcome)

    def _on_exit(self, pipe: "Connection[Any, Any]") -> None:
        station, (process, nodes) = self._station, self._workers.pop(pipe)
        lost = [node for node in nodes if node not in self.outcomes]
        over = station.failure or station.interrupted or COORDINATOR in station.outcomes
        if lost and not over:
            process.join(1)
            error = RunError(f"the process of node {name_some(lost)} died with status {process.exitcode}")
            some_finished = not self._coordinated and any(done.status == "finished" for done in self.outcomes.values())
            if not (self._workers and self._recorder.begun) and not some_finished:
                station.fail(error)
            for node in lost:
                self._recorder.retire(node, Outcome("failed", error))
        station.release()

    def dismiss(self) -> None:
        """Asks the workers to leave, as on Ctrl-C."""
        for pipe in self._workers:
            with suppress(OSError):
                pipe.send_bytes(b"leave")

    def close(self) -> None:
        for process in self._all:
            process.kill()
            process.join()


def _pickled(shift: Shift) -> bytes:
    import cloudpickle

    with blamed_on("copying your objects to the workers"):
        return bytes(cloudpickle.dumps(shift))
