"""A row for each round, from records that may come late, twice or never."""

import math
from contextlib import suppress

from fednode.report.attendance import short
from fednode.roles.scoring import pool
from fednode.runs.tally import RoundTally
from fednode.schemas.base import COORDINATOR
from fednode.schemas.records import Began, RoundEnded

Values = dict[str, float]

MOST_ROUNDS = 100_000
MOST_OPEN_RECORDS = 20_000
MOST_COLUMNS = 96
EPSILON = "epsilon"
RAW_BYTES, UNMIXED, DISTANCE = "\nraw bytes", "\nunmixed accuracy", "\ndistance"
"""The watcher's own columns. No metric can take their place, since its name is kept to one line."""


class Rounds:
    """A watcher is not told when a peer ends, as a folder's tally is. So here a round's row grows as peers report."""

    def __init__(self) -> None:
        self.peers = 0
        self.columns: dict[str, None] = {}
        self._rows: dict[int, Values] = {}
        self._open: dict[int, dict[str, RoundEnded]] = {}
        self._open_records = 0
        self._stale: set[int] = set()
        self._ends: dict[int, Began] = {}
        """By round, the moment from which the next is timed."""

    @property
    def first(self) -> int:
        return min((*self._rows, *self._open), default=0)

    def begin(self, record: Began) -> None:
        if len(self._ends) < MOST_ROUNDS and (record.round or 0 not in self._ends):
            self._ends[record.round] = record

    def add(self, record: RoundEnded) -> None:
        round_, alone = record.round, record.by == COORDINATOR
        if round_ not in self._open:
            if (round_ in self._rows and not alone) or len(self._rows) >= MOST_ROUNDS:
                return
            self._open[round_] = {}
        records = self._open[round_]
        self._open_records += record.by not in records
        records[record.by] = record
        self._stale.add(round_)
        if alone or len(records) == self.peers:
            self._close(round_)
        elif self._open_records > max(MOST_OPEN_RECORDS, 3 * self.peers):
            self._close(next(iter(self._open)))

    def rows(self, *, running: bool) -> list[Values]:
        """While the run goes on, the newest round is left out until every peer has reported it."""
        self._refresh(math.inf)
        rounds = sorted(self._rows)
        if running and rounds and rounds[-1] in self._open:
            rounds.pop()
        return [self._rows[round_] for round_ in rounds]

    def _close(self, round_: int) -> None:
        self._refresh(round_)
        self._open_records -= len(self._open.pop(round_))

    def _refresh(self, up_to: float) -> None:
        for round_ in sorted(stale for stale in self._stale if stale <= up_to):
            self._stale.remove(round_)
            with suppress(OverflowError):  # Only a forged record holds such numbers.
                self._rows[round_] = self._row(round_, self._open[round_])

    def _row(self, round_: int, by: dict[str, RoundEnded]) -> Values:
        records = list(by.values())
        tally = RoundTally(by, of_peers=COORDINATOR not in by)
        tally.round = round_ - 1
        since = [self._ends[round_ - 1]] if round_ - 1 in self._ends else []
        (row,) = (row for record in (*since, *records) for row in tally.add(record))
        last = max(records, key=lambda record: record.time)
        if round_ not in self._ends or self._ends[round_].time < last.time:
            self._ends[round_] = Began(by=last.by, round=round_, time=last.time, virtual_time=last.virtual_time)
        unmixed = pool((record.scored_on, record.unmixed_metrics or {}) for record in records)
        row = {short(name, 64): value for name, value in row.items()}
        row |= {RAW_BYTES: last.raw_bytes or None, UNMIXED: unmixed.get("accuracy")}
        row |= pool((1, {DISTANCE: record.distance}) for record in records if record.distance is not None)
        values = {name: float(value) for name, value in row.items() if value is not None}
        room = MOST_COLUMNS - len(self.columns)
        self.columns.update(dict.fromkeys([name for name in values if name not in self.columns][:room]))
        return {name: value for name, value in values.items() if name in self.columns and abs(value) < 1e100}
