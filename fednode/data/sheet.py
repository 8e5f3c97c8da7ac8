"""A table's cells, whichever kind of file they came from, read as numbers or as words."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fednode.cells import unescaped
from fednode.data.numerals import SAMPLE, Readings, matches, plain_numbers, written_numbers
from fednode.data.words import Text, key_of, tidy
from fednode.errors import UsageError
from fednode.schemas.data import MAX_COLUMNS, MAX_WORD
from fednode.schemas.dataset import LARGEST_VALUE
from fednode.wire.layout import Array

NO_VALUE = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?", "-", "--", "\u2013", "\u2014", "\\n")
"""What people write for an empty cell."""


class MixedColumnError(UsageError):
    """Some cells are numbers and some are not."""


def _as_word(cell: str) -> str:
    return tidy(unescaped(cell))


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: dict[str, Any]
    """Arrow arrays, by header."""
    row_numbers: Array
    decimal: str | None = None
    """The mark that `data.decimal` states."""
    usual_decimal: str | None = "."
    """The mark of this kind of file, where nothing in it shows which."""
    shown_decimal: str | None = None
    """The mark in columns that were read as numbers already."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, name: str) -> str | None:
        return self._headers.get(key_of(name))

    @cached_property
    def _headers(self) -> dict[str, str]:
        return {key_of(header): header for header in self.columns}

    def place(self, row: int, column: str) -> str:
        return f"{self.name}, row {self.row_numbers[row]}, column {column!r}"

    def cell(self, row: int, column: str) -> str:
        value = self.columns[column][int(row)].as_py()
        return "" if value is None else str(value).strip().removesuffix(".0" if isinstance(value, float) else "")

    def error(self, row: int, column: str, problem: str, kind: type[UsageError] = UsageError) -> UsageError:
        cell = self.cell(row, column)
        return kind(f"{self.place(row, column)}: {f'{cell!r:.60}' if cell else 'the empty cell'} {problem}")

    def take(self, rows: Array) -> "Sheet":
        columns = {header: cells.take(rows) for header, cells in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[rows])

    def strings(self, column: str) -> Any:
        cells = self.columns[column]
        try:
            return cells if _is_text(cells) else pc.cast(cells, pa.string())
        except pa.ArrowException:
            raise self.error(0, column, f"is {cells.type}, not a number or a word; add it to data.ignore") from None

    def words(self, column: str, literal: Collection[str] = ()) -> Text:
        """`literal` holds the words of NO_VALUE that mean something here."""
        return _as_words(*self._distinct(column), literal)

    def values(self, column: str) -> Array | Text:
        """Numbers, with NaN for empty cells, if every cell is one; words if none is."""
        values = self._read(column)
        if not isinstance(values, Text) and (huge := (values > LARGEST_VALUE) | (values < -LARGEST_VALUE)).any():
            raise self.error(int(huge.argmax()), column, "is too large for a model; correct it or remove the row")
        return values

    def _distinct(self, column: str) -> tuple[Array, Any]:
        encoded = pc.dictionary_encode(self.strings(column)).combine_chunks()
        return pc.fill_null(encoded.indices, -1).to_numpy(), encoded.dictionary

    @cached_property
    def likely_decimal(self) -> str | None:
        texts = [cells[:SAMPLE] for cells in self.columns.values() if _is_text(cells)]
        if self.decimal or self.shown_decimal or not texts:
            return self.decimal or self.shown_decimal
        sample = pa.chunked_array([chunk for cells in texts for chunk in pc.cast(cells, pa.large_string()).chunks])
        votes = Readings.of(pc.utf8_trim_whitespace(sample[: 100 * SAMPLE])).votes()
        return next(iter(votes)) if len(votes) == 1 else None

    def _read(self, column: str) -> Array | Text:
        cells = self.columns[column]
        if pa.types.is_dictionary(cells.type):
            return self.words(column)
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return np.asarray(pc.cast(cells, pa.float64(), safe=False).to_numpy())
        mark = self.likely_decimal or self.usual_decimal
        if mark and _is_text(cells) and (values := plain_numbers(cells, mark)) is not None:
            return values
        return self._read_with_care(column)

    def _read_with_care(self, column: str) -> Array | Text:
        codes, spellings = self._distinct(column)
        spellings = pc.utf8_trim_whitespace(spellings)
        empty = pc.is_in(pc.utf8_lower(spellings), pa.array(NO_VALUE)).to_numpy(zero_copy_only=False)
        readings = Readings.of(spellings)

        def rows_of(chosen: Array) -> Array:
            return np.flatnonzero(np.append(chosen, False)[codes])

        if not readings.numbers.any() and not empty.all():
            return _as_words(codes, spellings)
        numbers, words = rows_of(readings.numbers), rows_of(~readings.numbers & ~empty)
        if len(words):
            row, problem = (words[0], "is not a number") if len(words) <= len(numbers) else (numbers[0], "is a number")
            fix = "correct it, or add the column to data.categorical or data.ignore"
            raise self.error(row, column, f"{problem}, unlike most of its column; {fix}", MixedColumnError)

        votes = readings.votes()
        mark = self.decimal or max(votes, key=votes.__getitem__, default=self.likely_decimal)
        unusual = matches(spellings, "," if self.usual_decimal else "[.,]")
        if mark is None and len(unclear := rows_of(readings.ambiguous & unusual)):
            raise self.error(unclear[0], column, "could be thousands or decimals; set data.decimal to '.' or ','")
        mark = mark or "."
        if len(misfits := rows_of(readings.numbers & ~readings.fits[mark])):
            why = "data.decimal says" if self.decimal else "most of its column has"
            raise self.error(misfits[0], column, f"is no number with the decimal mark '{mark}' that {why}; correct it")
        return np.append(written_numbers(pc.if_else(empty, None, spellings), mark), np.nan)[codes]


def _as_words(codes: Array, spellings: Any, literal: Collection[str] = ()) -> Text:
    words = tuple(map(_as_word, spellings.to_pylist()))
    empty = [not word or (word.lower() in NO_VALUE and word.lower() not in literal) for word in words]
    return Text(np.where(np.append(empty, True)[codes], -1, codes) if any(empty) else codes, words)


def _is_text(cells: Any) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _blank(cells: Any) -> Array:
    if _is_text(cells):
        cells = pc.equal(pc.binary_length(pc.utf8_trim_whitespace(cells)), 0)
        return np.asarray(pc.fill_null(cells, True).to_numpy())
    return np.asarray(pc.is_null(cells, nan_is_null=True).to_numpy())


def make_sheet(
    name: str,
    headers: Sequence[str],
    arrays: Sequence[Any],
    row_numbers: Array,
    decimal: str | None,
    usual_decimal: str | None = ".",
) -> Sheet:
    """Rows and unnamed columns that are wholly empty are no part of the table."""
    if len(headers) > MAX_COLUMNS:
        raise UsageError(f"{name} has {len(headers):,} columns, and the limit is {MAX_COLUMNS:,}; use an npz file")
    columns: dict[str, Any] = {}
    numbers: dict[str, int] = {}
    for number, (header, cells) in enumerate(zip(map(_as_word, headers), arrays, strict=True), start=1):
        cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
        if not header and _blank(cells).all():
            continue
        header = header[:MAX_WORD] or f"unnamed {number}"
        if (earlier := numbers.setdefault(key_of(header), number)) != number:
            raise UsageError(f"{name}: columns {earlier} and {number} are both headed {header!r}; rename one")
        columns[header] = cells

    blank = np.arange(len(row_numbers))
    for index, cells in enumerate(columns.values()):
        if len(blank):
            blank = blank[_blank(cells.take(blank) if index else cells)]
    if len(blank) == len(row_numbers):
        raise UsageError(f"{name} has no rows of data below its header")
    sheet = Sheet(name, columns, row_numbers, decimal, usual_decimal)
    return sheet.take(np.delete(np.arange(len(sheet)), blank)) if len(blank) else sheet
