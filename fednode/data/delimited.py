"""CSV and TSV files. Arrow reads a regular one; any other is read row by row, which can say what is wrong."""

import csv
import mmap
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fednode.data.grid import Row, find_header, sheet_from_rows
from fednode.data.numerals import SAMPLE, matches, plain_numbers
from fednode.data.sheet import Sheet, make_sheet
from fednode.data.words import key_of, listed
from fednode.errors import UsageError
from fednode.schemas.data import Reading

HEAD_SIZE = 2**21
"""The start of a file shows its header, and which columns Arrow can read as numbers."""
_DELIMITERS = ",;\t|"


def read_delimited(path: Path, reading: Reading, keys: set[str]) -> Sheet:
    head = _text(path, reading, HEAD_SIZE)
    found = {mark: find_header(_records(path, head, mark, strict=False), keys) for mark in _DELIMITERS}
    delimiter = max(found, key=lambda mark: found[mark][0])
    file = _File(path, reading, delimiter, *found[delimiter][1])
    return file.read_quickly(head) or file.read_by_row()


def _text(path: Path, reading: Reading, size: int = -1) -> str:
    try:
        with path.open(encoding="utf-8-sig" if reading.encoding == "utf-8" else reading.encoding) as file:
            text = file.read(size)
    except UnicodeError as error:
        problem = f"is not {reading.encoding} text ({error})"
    else:
        if (zero := text.find("\0")) < 0:
            return text.rstrip("\x1a")
        problem = f"has a zero byte in row {text.count(chr(10), 0, zero) + 1}, so it is not plain text"
    raise UsageError(
        f"{path} {problem}; save it as CSV UTF-8, or set data.encoding "
        "(cp1252 for Excel's plain CSV in western Europe, utf-16 for its Unicode Text)"
    )


def _records(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[Row]:
    lines = (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield reader.line_num, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UsageError(f"{path}, row {start}: a quotation mark is unclosed or misplaced ({error})") from None


@dataclass(frozen=True)
class _File:
    path: Path
    reading: Reading
    delimiter: str
    header_row: int
    headers: Sequence[str]

    @property
    def _marks(self) -> tuple[str | None, str | None]:
        # Files with semicolons come from places where 1.234 is often a thousand and more.
        return self.reading.decimal, None if self.delimiter == ";" else "."

    def read_by_row(self) -> Sheet:
        named = max((index for index, header in enumerate(self.headers, start=1) if header.strip()), default=0)
        rows = []
        for number, cells in _records(self.path, _text(self.path, self.reading), self.delimiter, strict=True):
            if number > self.header_row and any(map(str.strip, cells)):
                if len(cells) < named or any(map(str.strip, cells[len(self.headers) :])):
                    raise UsageError(
                        f"{self.path}, row {number}: the header in row {self.header_row} has {named} cells, but this "
                        f"row has {len(cells)} ({listed(cells, 3)}); correct or remove the row, and quote any cell "
                        f"that holds {self.delimiter!r}"
                    )
                rows.append((number, cells[: len(self.headers)]))
        return sheet_from_rows(str(self.path), self.headers, rows, *self._marks)

    def read_quickly(self, head: str) -> Sheet | None:
        """None unless every line below the header is one row of the header's width."""
        if not self.headers or f'{self.delimiter} "' in head:
            return None
        if len(head) < HEAD_SIZE:
            return self._sheet(self._columns(head.encode()))
        content: Any
        if self.reading.encoding == "utf-8":
            with self.path.open("rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        else:
            content = _text(self.path, self.reading).encode()
        lines = head[: head.rfind("\n") + 1].split("\n", self.header_row + SAMPLE)[:-1]
        cells = self._columns("\n".join(lines).encode())
        if cells and (start := self._sheet(cells)):
            mark = start.likely_decimal or start.usual_decimal
            wordy = {
                key_of(name) for name in (*self.reading.categorical, *self.reading.ignore, self.reading.site or "")
            }
            numeric = [
                key_of(header) not in wordy
                and plain_numbers(column, mark or ".") is not None
                and not matches(column, r"^0\d").any()
                for header, column in zip(self.headers, cells, strict=True)
            ]
            # With no mark to go by, only whole numbers can be read: any other would be a guess.
            if sheet := self._sheet(self._columns(content, numeric, mark)):
                return replace(sheet, shown_decimal=start.likely_decimal)
        return self._sheet(self._columns(content))

    def _sheet(self, columns: list[Any] | None) -> Sheet | None:
        if not columns:
            return None
        first = self.header_row + 1
        return make_sheet(
            str(self.path), self.headers, columns, np.arange(first, first + len(columns[0])), *self._marks
        )

    def _columns(self, content: Any, numeric: Sequence[bool] = (), mark: str | None = ".") -> list[Any] | None:
        numeric = numeric or [False] * len(self.headers)
        number = pa.float64() if mark else pa.int64()
        types = {str(index): number if is_number else pa.string() for index, is_number in enumerate(numeric)}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(content),
                pyarrow.csv.ReadOptions(
                    column_names=list(types), skip_rows=self.header_row, block_size=2**20 + 1000 * len(types)
                ),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], decimal_point=mark or "."),
            )
        except pa.ArrowInvalid:
            return None
        # Quotes can hide line ends, and an unclosed one would swallow rows.
        if content.find(b'"', 0) >= 0:
            for column in table.columns:
                if column.type == pa.string() and any(_has_line_end(chunk) for chunk in column.chunks):
                    return None
        return list(table.columns)


def _has_line_end(cells: Any) -> bool:
    characters = bytes(cells.buffers()[2] or b"")
    return b"\n" in characters or b"\r" in characters
