"""Finds the table in a CSV, TSV, xlsx or Parquet file, or a DataFrame."""

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fednode.data.delimited import read_delimited
from fednode.data.grid import arrow_column, find_header, sheet_from_rows
from fednode.data.sheet import Sheet, make_sheet
from fednode.data.words import key_of, listed
from fednode.errors import UsageError
from fednode.schemas.data import Reading


def read_sheet(path: Path, reading: Reading, expected: Collection[str]) -> Sheet:
    """`expected` are names that the header may hold, which tell it from titles and notes."""
    keys = set(map(key_of, expected))
    if path.suffix.lower() in (".parquet", ".pq"):
        return _parquet(path, reading)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _workbook(path, reading, keys)
    return read_delimited(path, reading, keys)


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
    found = {title: find_header(rows, keys) for title, rows in tabs.items()}
    if reading.sheet:
        titles = [title for title in tabs if key_of(title) == key_of(reading.sheet)]
    else:
        titles = [title for title, ((named, width), _) in found.items() if named and width > 1]
        titles = titles or [title for title, ((_, width), _) in found.items() if width]
    if len(titles) != 1:
        raise UsageError(f"{path} has the sheets {listed(tabs)}; name the one that holds the data in data.sheet")
    header_row, headers = found[titles[0]][1]
    return sheet_from_rows(str(path), headers, tabs[titles[0]][header_row:], reading.decimal)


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
            arrays.append(arrow_column(series.astype(object).where(series.notna(), None).tolist()))
    return make_sheet(name, list(map(str, frame.columns)), arrays, np.arange(len(frame)), reading.decimal)
