"""Turns a run's records into one row a round."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from fednode.roles.scoring import accuracy_spread, pool
from fednode.schemas.records import Began, Record, RoundEnded

Row = dict[str, float | None]

COLUMNS = (
    "round",
    "seconds",
    "selected",
    "aggregated",
    "train_loss",
    "loss",
    "accuracy",
    "accuracy_std",
    "bytes_up",
    "bytes_down",
)
VIRTUAL = "virtual_seconds"


class RoundTally:
    """A round's row is ready once every recorder that is still running has passed that round."""

    def __init__(self, recorders: Collection[str], *, of_peers: bool) -> None:
        self._of_peers = of_peers
        self._reached = dict.fromkeys(recorders, 0)
        self._behind = len(recorders)
        """How many running recorders have yet to pass the next row's round."""
        self._open: defaultdict[int, list[RoundEnded]] = defaultdict(list)
        self._since: Record | None = None
        self.round = 0
        self.rejected = 0
        self.scores: dict[str, float] = {}
        """The newest."""
        self.spread: float | None = None

    def add(self, record: Record) -> Iterator[Row]:
        if isinstance(record, Began):
            self._since = record if self._since is None or record.round >= self.round > 0 else self._since
        elif isinstance(record, RoundEnded) and record.by in self._reached:
            self._open[record.round].append(record)
            self._behind -= self._reached[record.by] <= self.round < record.round
            self._reached[record.by] = record.round
            yield from self._ready_rows()

    def retire(self, recorder: str) -> Iterator[Row]:
        if recorder in self._reached:
            self._behind -= self._reached.pop(recorder) <= self.round
            yield from self._ready_rows()

    def _ready_rows(self) -> Iterator[Row]:
        while self._behind == 0 and self._open:
            self.round += 1
            self._behind = sum(reached <= self.round for reached in self._reached.values())
            if records := self._open.pop(self.round, None):
                yield self._row(sorted(records, key=lambda record: record.by))

    def _row(self, records: list[RoundEnded]) -> Row:
        last = max(records, key=lambda record: record.time)
        since, self._since = self._since or last, last
        if self._of_peers:
            scores = [(record.scored_on, record.metrics) for record in records]
            metrics, spread = pool(scores), accuracy_spread(scores)
            trained = pool((record.examples, record.train_metrics) for record in records)
            aggregated = sum(record.by in record.aggregated for record in records)
        else:
            metrics, spread, trained, aggregated = (
                dict(last.metrics),
                last.accuracy_std,
                last.train_metrics,
                len(last.aggregated),
            )
        self.rejected += sum(record.rejected for record in records)
        if metrics:
            self.scores, self.spread = metrics, spread
        row: Row = {
            "round": self.round,
            "seconds": round(max(0, last.time - since.time), 6),
            "selected": sum(record.selected for record in records),
            "aggregated": aggregated,
            "train_loss": trained.get("loss"),
            "loss": metrics.get("loss"),
            "accuracy": metrics.get("accuracy"),
            "accuracy_std": spread,
            "bytes_up": sum(record.bytes_up for record in records),
            "bytes_down": sum(record.bytes_down for record in records),
        }
        if last.virtual_time is not None:
            row[VIRTUAL] = round(max(0, last.virtual_time - (since.virtual_time or 0)), 6)
        if last.epsilon is not None:
            row["epsilon"] = last.epsilon
        for name, value in metrics.items():
            if name not in ("loss", "accuracy"):
                row[f"test_{name}" if name in (*COLUMNS, VIRTUAL, "epsilon") else name] = value
        return {**row, **{f"train_{name}": value for name, value in trained.items()}}
