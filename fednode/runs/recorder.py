"""Keeps a run's folder up to date as records come in, and closes it with the models and the summary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fednode.errors import FednodeError, RunError
from fednode.roles.host import Outcome
from fednode.runs.folder import EVENTS, METRICS, RunFolder
from fednode.runs.journal import Journal, filter_records
from fednode.runs.metrics_file import MetricsFile
from fednode.runs.models import write_models
from fednode.runs.tally import VIRTUAL, RoundTally, Row
from fednode.schemas.base import COORDINATOR
from fednode.schemas.config import Config
from fednode.schemas.records import Record, RunSummary


class Watcher:
    """Is told how a run goes. This one shows nothing."""

    def on_plan(self, config: Config, lines: Mapping[str, str], first_round: int) -> None: ...

    def on_record(self, record: Record) -> None: ...

    def on_row(self, row: Row) -> None: ...

    def on_notice(self, text: str) -> None: ...


@dataclass
class Ending:
    path: Path
    summary: RunSummary
    history: list[Row]
    error: FednodeError | None


class Recorder:
    def __init__(self, folder: RunFolder, summary: RunSummary, leaders: Sequence[str], watcher: Watcher) -> None:
        """`leaders` are those here who end rounds: the coordinator, or peers. A client's folder has none."""
        self.folder, self.watcher, self.summary, self.leaders = folder, watcher, summary, leaders
        self._tally = RoundTally(leaders, of_peers=COORDINATOR not in leaders)
        self.row_sinks: list[Callable[[Row], None]] = [watcher.on_row]
        self.path, self.begun = folder.path, False
        self._last_round = 0
        self.virtual_time = 0.0
        rows: list[Row] = []
        leading = set(leaders)

        def keep(record: Record) -> bool:
            saved = folder.checkpoints.get(record.by)
            if record.by in leading and (saved is None or record.round > saved.round):
                return False
            rows.extend(self._tally.add(record))
            self.virtual_time = record.virtual_time or self.virtual_time
            self._last_round = record.round
            return True

        if (folder.path / EVENTS).exists():
            filter_records(folder.path / EVENTS, keep)
        self.journal = Journal(folder.path / EVENTS)
        self._metrics = MetricsFile(folder.path / METRICS, rows, simulated=summary.transport == "simulated")

    @property
    def round(self) -> int:
        return self._tally.round

    def record(self, record: Record) -> None:
        if record.event != "waiting":
            self.journal.append(record)
        self.observe(record)

    def observe(self, record: Record) -> None:
        """Takes a record that another process has written."""
        self.watcher.on_record(record)
        if record.event in ("round", "began"):
            self.begun = True
            for row in self._tally.add(record):
                self._add_row(row)
        self._last_round = record.round

    def retire(self, node: str, outcome: Outcome) -> None:
        """Rows no longer wait for a node that has ended."""
        if outcome.status == "failed" and len(self.leaders) > 1:
            self.notice(f"Node {node} failed: {outcome.error}")
        if outcome.status != "interrupted":
            for row in self._tally.retire(node):
                self._add_row(row)

    def notice(self, text: str) -> None:
        self.watcher.on_notice(text)

    def _add_row(self, row: Row) -> None:
        self._metrics.append(row)
        for sink in self.row_sinks:
            sink(row)

    def close(
        self, outcomes: Mapping[str, Outcome], failure: FednodeError | None = None, *, interrupted: bool = False
    ) -> Ending:
        """The run has finished if its coordinator has, or else any of its nodes."""
        deciding = [outcomes[node] for node in self.leaders or outcomes if node in outcomes]
        summary = self.summary
        try:
            self.journal.flush()
            if failure is None and not interrupted:
                if any(outcome.status == "finished" for outcome in deciding):
                    summary.model_sha256 = write_models(self.folder.path, outcomes)
                else:
                    failure = _joint_error(deciding)
        except FednodeError as error:
            failure = failure or error
        summary.status = "failed" if failure else "interrupted" if interrupted else "finished"
        summary.error = str(failure) if failure else None
        summary.best_round = deciding[0].best_round if len(deciding) == 1 else None
        self._sum_up(summary)
        summary.rounds = next((outcome.rounds for outcome in deciding if outcome.rounds), summary.rounds)
        self.journal.close()
        try:
            if not (failure and self.folder.discard_if_unused()):
                self.folder.write_summary(summary)
        except FednodeError as error:
            failure = failure or error
        self.folder.release()
        return Ending(self.folder.path, summary, self._metrics.rows, failure)

    def _sum_up(self, summary: RunSummary) -> None:
        tally, rows = self._tally, self._metrics.rows

        def total(column: str) -> float:
            return sum(row.get(column) or 0 for row in rows)

        summary.rounds = tally.round if self.leaders else self._last_round
        summary.metrics, summary.accuracy, summary.accuracy_std = (
            tally.scores,
            tally.scores.get("accuracy"),
            tally.spread,
        )
        summary.epsilon = rows[-1].get("epsilon") if rows else None
        summary.bytes_up, summary.bytes_down = int(total("bytes_up")), int(total("bytes_down"))
        summary.seconds, summary.rejected = round(total("seconds"), 6), tally.rejected
        summary.virtual_seconds = round(total(VIRTUAL), 6) if summary.transport == "simulated" else None


def _joint_error(outcomes: Sequence[Outcome]) -> FednodeError:
    errors = [outcome.error for outcome in outcomes if outcome.error] or [RunError("no node finished")]
    distinct = list(dict.fromkeys(map(str, errors)))
    return errors[0] if len(distinct) == 1 else type(errors[0])("\n".join(distinct[:10]))
