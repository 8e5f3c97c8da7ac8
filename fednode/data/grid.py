"""Rows of cells with a header somewhere near the top, as text files and workbooks hold them."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from fednode.data.sheet import Sheet, make_sheet
from fednode.data.words import key_of, number_as_word

HEADER_WITHIN = 50
"""The header is looked for in this many rows."""

Row = tuple[int, Sequence[Any]]
"""A row's number in its file, and its cells."""


def _is_blank(cell: Any) -> bool:
    return cell is None or not str(cell).strip()


def find_header(rows: Iterable[Row], keys: set[str]) -> tuple[tuple[bool, int], Row]:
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


def sheet_from_rows(
    name: str, headers: Sequence[Any], rows: list[Row], decimal: str | None, usual_decimal: str | None = "."
) -> Sheet:
    columns = list(zip_longest(headers, *(cells for _, cells in rows)))
    names = [_as_text(column[0]) or "" for column in columns]
    arrays = [arrow_column(column[1:]) for column in columns]
    return make_sheet(name, names, arrays, np.array([number for number, _ in rows]), decimal, usual_decimal)


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, float) and np.isfinite(cell):
        # A fourth decimal keeps 1.234 from being taken for thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", number_as_word(cell))
    return None if cell is None else str(cell)


def arrow_column(cells: Sequence[Any]) -> Any:
    if all(cell is None or type(cell) in (int, float) for cell in cells):
        return pa.array(np.array(cells, np.float64), from_pandas=True)
    return pa.array(map(_as_text, cells), pa.string())
