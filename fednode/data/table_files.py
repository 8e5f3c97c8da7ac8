"""Finds the table in a CSV, TSV, xlsx or Parquet file, or a DataFrame."""

import csv
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fednode.data.sheet import Sheet, make_sheet
from fednode.data.words import key_of, listed, number_as_word
from fednode.errors import UsageError
from fednode.schemas.data import Reading

HEADER_WITHIN = 50
"""The header is looked for in this many rows."""
_DELIMITERS = ",;\t|"

Row = tuple[int, Sequence[Any]]
"""A row's number in its file, and its cells."""


def read_sheet(path: Path, reading: Reading, expected: Collection[str]) -> Sheet:
    """`expected` are names that the header may hold, which tell it from titles and notes."""
    keys = set(map(key_of, expected))
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path, reading)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _workbook(path, reading, keys)
    return _delimited(path, reading, keys)


def _is_blank(cell: Any) -> bool:
    return cell is None or not str(cell).strip()


def _header(rows: Iterable[Row], keys: set[str]) -> tuple[tuple[bool, int], Row]:
    """The first of the widest rows that hold an expected name, or of all rows; and how good a header it makes."""

    def merit(row: Row) -> tuple[bool, int]:
        cells = [str(cell) for cell in row[1] if not _is_blank(cell)]
        return any(key_of(cell) in keys for cell in cells), len(cells)

    head = list(islice(rows, HEADER_WITHIN)) or [(0, [])]
    merits = list(map(merit, head))
    named, widest = max(merits)
    # A header may lack a name or two, and then the rows below it are wider.
    first = next(i for i, (has, width) in enumerate(merits) if (has == named and 2 * width > widest) or not widest)
    return merits[first], head[first]


def _records(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[Row]:
    lines = (line[0] for line in re.finditer(r"[^\n]*\n", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield reader.line_num, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UsageError(f"{path}, row {start}: a quotation mark is unclosed or misplaced ({error})") from None


def _delimited(path: Path, reading: Reading, keys: set[str]) -> Sheet:
    try:
        text = path.read_text("utf-8-sig" if reading.encoding == "utf-8" else reading.encoding)
    except UnicodeError:
        text = "\0"
    if "\0" in text[:1000]:
        raise UsageError(
            f"{path} is not {reading.encoding} text; save it as CSV UTF-8, or set data.encoding "
            "(cp1252 for Excel's plain CSV in western Europe, utf-16 for its Unicode Text)"
        )
    text = text.rstrip("\n\x1a") + "\n"
    found = {mark: _header(_records(path, text, mark, strict=False), keys) for mark in _DELIMITERS}
    delimiter = max(found, key=lambda mark: found[mark][0])
    header_row, headers = found[delimiter][1]
    # Files with semicolons come from places where 1.234 is often a thousand and more.
    marks = (reading.decimal, None if delimiter == ";" else ".")
    if (arrays := _regular_rows(text, header_row, len(headers), delimiter)) is not None:
        return make_sheet(str(path), headers, arrays, np.arange(len(arrays[0])) + header_row + 1, *marks)

    rows = []
    for number, cells in _records(path, text, delimiter, strict=True):
        if number > header_row and any(map(str.strip, cells)):
            named = max(index for index, header in enumerate(headers, start=1) if header.strip())
            if len(cells) < named or any(map(str.strip, cells[len(headers) :])):
                raise UsageError(
                    f"{path}, row {number}: {listed(cells, 3)} makes {len(cells)} cells, but the header in row "
                    f"{header_row} has {named}; correct or remove the row, and quote any cell that holds {delimiter!r}"
                )
            rows.append((number, cells[: len(headers)]))
    return _from_rows(str(path), headers, rows, *marks)


def _regular_rows(text: str, skip: int, width: int, delimiter: str) -> list[Any] | None:
    """The columns, read quickly, if every line below the header is one row of the header's width."""
    if not width or ('"' in text and f'{delimiter} "' in text):
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=skip, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns) if table.num_rows == text.count("\n") - skip else None


def _from_rows(
    name: str, headers: Sequence[Any], rows: list[Row], decimal: str | None, usual_decimal: str | None = "."
) -> Sheet:
    columns = list(zip_longest(headers, *(cells for _, cells in rows)))
    names = [_as_text(column[0]) or "" for column in columns]
    arrays = [_arrow(column[1:]) for column in columns]
    return make_sheet(name, names, arrays, np.array([number for number, _ in rows]), decimal, usual_decimal)


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, float) and np.isfinite(cell):
        # A fourth decimal keeps 1.234 from being taken for thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", number_as_word(cell))
    return None if cell is None else str(cell)


def _arrow(cells: Sequence[Any]) -> Any:
    if all(cell is None or type(cell) in (int, float) for cell in cells):
        return pa.array(np.array(cells, np.float64), from_pandas=True)
    return pa.array(map(_as_text, cells), pa.string())


def _workbook(path: Path, reading: Reading, keys: set[str]) -> Sheet:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            tabs = {}
            for tab in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                tab.reset_dimensions()  # Some writers state them wrongly.
                tabs[tab.title] = list(enumerate(tab.iter_rows(values_only=True), start=1))
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise UsageError(f"{path} cannot be read as a workbook ({error}); save it again as .xlsx or CSV") from None
    found = {title: _header(rows, keys) for title, rows in tabs.items()}
    if reading.sheet:
        titles = [title for title in tabs if key_of(title) == key_of(reading.sheet)]
    else:
        titles = [title for title, ((named, width), _) in found.items() if named and width > 1]
        titles = titles or [title for title, ((_, width), _) in found.items() if width]
    if len(titles) != 1:
        raise UsageError(f"{path} has the sheets {listed(tabs)}; name the one that holds the data in data.sheet")
    header_row, headers = found[titles[0]][1]
    return _from_rows(str(path), headers, tabs[titles[0]][header_row:], reading.decimal)


def _parquet(path: Path, reading: Reading) -> Sheet:
    from pyarrow.parquet import ParquetFile

    try:
        table = ParquetFile(path).read()
    except pa.ArrowException as error:
        raise UsageError(f"{path} cannot be read as Parquet ({error}); write it again") from None
    # pandas stores its own unnamed index under such a name.
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    return make_sheet(str(path), table.column_names, table.columns, np.arange(len(table)) + 1, reading.decimal)


def frame_sheet(name: str, frame: Any, reading: Reading) -> Sheet:
    """Rows are numbered by position, from 0."""
    arrays = []
    for _, series in frame.items():
        try:
            arrays.append(pa.array(series, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            arrays.append(_arrow(series.astype(object).where(series.notna(), None).tolist()))
    return make_sheet(name, list(map(str, frame.columns)), arrays, np.arange(len(frame)), reading.decimal)
