"""`metrics.csv`: a row a round, with a column for each metric that has appeared."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from fednode.cells import escaped
from fednode.runs.files import write_text, writing
from fednode.runs.tally import COLUMNS, VIRTUAL, Row

MOST_COLUMNS = 256


def _csv(lines: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


class MetricsFile:
    def __init__(self, path: Path, rows: Sequence[Row], *, simulated: bool) -> None:
        self._path, self.rows = path, list(rows)
        self._columns = dict.fromkeys((*COLUMNS, VIRTUAL) if simulated else COLUMNS)
        self._rewrite()

    def append(self, row: Row) -> None:
        self.rows.append(row)
        if row.keys() - self._columns.keys() and len(self._columns) < MOST_COLUMNS:
            self._rewrite()
            return
        with writing(self._path), self._path.open("a", encoding="utf-8", newline="") as file:
            file.write(_csv([map(row.get, self._columns)]))

    def _rewrite(self) -> None:
        for row in self.rows:
            self._columns |= dict.fromkeys(row)
        self._columns = dict.fromkeys(list(self._columns)[:MOST_COLUMNS])
        write_text(self._path, _csv([map(escaped, self._columns), *(map(row.get, self._columns) for row in self.rows)]))
