"""Nodes that the data names: by file, by site, or in a partition file."""

import json
import re
import unicodedata
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fednode.data.files import read_npz, readable
from fednode.data.raw import Raw
from fednode.data.words import Text, listed
from fednode.errors import UsageError
from fednode.schemas.base import COORDINATOR, EVERYONE, NAME_PATTERN
from fednode.schemas.data import Reading
from fednode.wire.layout import Array

T = TypeVar("T")
_ROW_HEADERS = ("row", "index")


def node_id(name: str) -> str:
    """'São Paulo' becomes 'Sao-Paulo'. A name that loses letters gets a hash, which keeps it apart from others."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    plain = name if re.fullmatch(NAME_PATTERN, name) else re.sub(r"[^A-Za-z0-9_.]+", "-", unaccented).strip("-_.")
    if not plain or len(plain) > 64 or any(c.isalnum() and not c.isascii() for c in unaccented):
        digest = sha256(unicodedata.normalize("NFC", name).encode(errors="replace")).hexdigest()
        return f"{plain[:55] or 'site'}-{digest[:6]}"
    return f"site-{plain}" if plain.lower() in (COORDINATOR, EVERYONE) else plain


def with_ids(where: str, named: Iterable[tuple[str, T]]) -> dict[str, T]:
    result: dict[str, T] = {}
    taken: dict[str, str] = {}
    for name, value in named:
        node = node_id(name)
        if node.lower() in taken:
            raise UsageError(f"{where}: {taken[node.lower()]!r} and {name!r} would both be node '{node}'; rename one")
        taken[node.lower()], result[node] = name, value
    return result


def site_groups(raw: Raw, column: str) -> dict[str, Array]:
    if not raw.sites:
        raise UsageError(f"data.partition: {raw.name} has no column {column!r} to split by")
    return with_ids(f"{raw.name}, column {column!r}", raw.sites.items())


def listed_groups(raw: Raw, path: Path) -> dict[str, Array]:
    """Rows count from 0, in the order of the source."""
    with readable(path):
        given = with_ids(str(path), _read_lists(path).items())
    count = len(raw.rows) if raw.labels is None else len(raw.labels)
    usable = np.zeros(count, bool)
    usable[raw.rows] = True
    owners, groups = np.full(count, -1), {}
    for number, (node, listing) in enumerate(given.items()):
        values = np.ravel(listing) if isinstance(listing, np.ndarray) else listing
        if not isinstance(values, list | np.ndarray) or not len(values):
            raise UsageError(f"{path}: node '{node}' needs a list of at least one row number")
        for value in values.tolist() if isinstance(values, np.ndarray) else values:
            if type(value) not in (int, float) or not 0 <= value < count or value % 1:
                raise UsageError(f"{path}: node '{node}' lists {value!r:.40}, but {raw.name} has rows 0 to {count - 1}")
        rows, times = np.unique(np.array(values, np.int64), return_counts=True)
        if len(twice := rows[(times > 1) | (owners[rows] >= 0)]):
            other = list(given)[owners[twice[0]]] if owners[twice[0]] >= 0 else node
            raise UsageError(f"{path}: row {twice[0]} is listed for '{other}' and again for '{node}'; keep one")
        owners[rows] = number
        groups[node] = rows[usable[rows]]
    return groups


def _read_lists(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() != ".json":
        return _read_table(path)
    try:
        lists = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON ({error})") from None
    if not lists or not isinstance(lists, dict | list):
        raise UsageError(f'{path} must give each node\'s rows, as in {{"a": [0, 2], "b": [1, 3]}}')
    return lists if isinstance(lists, dict) else {str(number): rows for number, rows in enumerate(lists)}


def _read_table(path: Path) -> dict[str, Array]:
    from fednode.data.sheet import NO_VALUE
    from fednode.data.table_files import read_sheet

    sheet = read_sheet(path, Reading(), ("node", *_ROW_HEADERS))
    node, row = sheet.find("node"), next(filter(None, map(sheet.find, _ROW_HEADERS)), None)
    if node is None or row is None or isinstance(rows := sheet.values(row), Text):
        raise UsageError(f"{path} needs a column 'node' and a column 'row' of numbers; it has {listed(sheet.columns)}")
    nodes = sheet.words(node, NO_VALUE)
    if (nodes.codes < 0).any():
        raise sheet.error(int(nodes.codes.argmin()), node, "names no node; fill it in or remove the row")
    return nodes.groups(rows)
