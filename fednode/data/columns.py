"""Data for vertical mode: the same rows, with the labels at one party and some of the columns at each of the others."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from fednode.data.agreement import table_fields
from fednode.data.encoding import targets_of
from fednode.data.files import TABLE_SUFFIXES
from fednode.data.holdout import hold_out
from fednode.data.labels import agree_on_labels, summarise_labels
from fednode.data.load import load_data
from fednode.data.raw import Raw, ReadRequest
from fednode.data.sheet import Sheet
from fednode.data.sources import request_of
from fednode.data.table import expected_headers, from_sheet, label_header
from fednode.data.table_files import frame_sheet, read_sheet
from fednode.data.words import key_of, listed, natural_order
from fednode.errors import UsageError
from fednode.schemas.base import OWN, suggestion
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.dataset import DataDescription
from fednode.seeds import generator
from fednode.supplied import Supplied
from fednode.wire.layout import Array


@dataclass(frozen=True)
class Holding:
    ids: dict[str, int]
    """Each usable row's place, by its id."""
    encode: Callable[[Array, int], tuple[Array, DataDescription]]
    """The values of these rows, scaled by the first so many of them."""
    summary: str
    training: int | None = None
    """Where the data set has its own split, how many of its rows are for training."""

    def split(self, config: Config, rows: Array) -> tuple[Array, Array]:
        """Training and test rows, in an order that follows the ids and not the file."""
        if self.training is not None:
            return rows[rows < self.training], rows[rows >= self.training]
        names = {row: name for name, row in self.ids.items()}
        if not names.keys() >= set(rows.tolist()):
            raise UsageError("the labels have changed since this run began; restore them, or start a new run")
        ordered = np.array(sorted(rows.tolist(), key=lambda row: natural_order(names[row])))
        training, test = hold_out(np.arange(len(ordered)), config.data.holdout, None, generator(config.seed, "holdout"))
        return ordered[training], ordered[test]


def open_columns(config: Config, supplied: Supplied) -> "_Table | _Arrays":
    source: Any = config.data.source
    source = supplied.device_data if source == ON_NODES else supplied.data if source == OWN else Path(source)
    if hasattr(source, "iloc") or (isinstance(source, Path) and source.suffix.lower() in TABLE_SUFFIXES):
        return _Table(config, source)
    if config.data.source == ON_NODES:
        raise UsageError(
            "in vertical mode each party, the coordinator too, brings a table with an id column: --data FILE"
        )
    if config.vertical.id or config.vertical.columns:
        raise UsageError("vertical.id and vertical.columns name a table's columns, and this data is not a table")
    return _Arrays(config, supplied)


def _even_share(config: Config, node: str, count: int) -> slice:
    nodes = config.node_ids
    if count < len(nodes):
        raise UsageError(f"the data has {count} columns, too few for {len(nodes)} nodes; lower `nodes`")
    place = nodes.index(node)
    return slice(count * place // len(nodes), count * (place + 1) // len(nodes))


class _Arrays:
    def __init__(self, config: Config, supplied: Supplied) -> None:
        self._config, self._source = config, "your data" if config.data.source == OWN else Path(config.data.source).name
        data = load_data(config.model_copy(update={"nodes": 1} if config.data.source != "synthetic" else {}), supplied)
        parts = [examples.take(np.arange(len(examples))) for examples in (data.train, data.test) if examples]
        x, self._y = map(np.concatenate, zip(*parts, strict=True))
        self._x, self._description, self._training = (
            x.reshape(len(x), -1).astype(np.float32),
            data.description,
            len(data.train),
        )
        self._ids = {str(row): row for row in range(len(x))}

    def labels(self) -> Holding:
        summary = f"{self._source}: {len(self._y):,} rows, with {self._x.shape[1]:,} columns split evenly"
        return Holding(self._ids, lambda rows, _: (self._y[rows], self._description), summary, self._training)

    def columns(self, node: str) -> Holding:
        x = self._x[:, _even_share(self._config, node, self._x.shape[1])]
        description = DataDescription(
            task="regression", input_shape=x.shape[1:], outputs=self._config.vertical.embedding
        )
        return Holding(self._ids, lambda rows, _: (x[rows], description), f"{self._source}: {x.shape[1]} columns")


class _Table:
    def __init__(self, config: Config, source: Any) -> None:
        if config.data.test:
            raise UsageError("data.test has no effect on a table in vertical mode, where data.holdout sets rows aside")
        self._config, self._reading, self._own = config, config.data.reading, config.data.source == ON_NODES
        expected = [config.vertical.id] if config.vertical.id else expected_headers(ReadRequest(self._reading))
        self._sheet: Sheet = (
            read_sheet(source, self._reading, expected)
            if isinstance(source, Path)
            else frame_sheet("the data", source, self._reading)
        )
        self._id = config.vertical.id and self._header("vertical.id", config.vertical.id)
        if not self._own:
            for key in ("ignore", "categorical", "numeric"):
                for name in getattr(config.data, key):
                    self._header(f"data.{key}", name)

    def _header(self, key: str, name: str) -> str:
        if (header := self._sheet.find(name)) is None:
            raise UsageError(
                f"{key}: {self._sheet.name} has no column {name!r}; {suggestion(name, self._sheet.columns):.300}"
            )
        return header

    def _inputs(self, label: str | None) -> list[str]:
        other = {label, self._id, *map(self._sheet.find, self._reading.ignore)}
        return [header for header in self._sheet.columns if header not in other]

    @cached_property
    def _shares(self) -> dict[str, list[str]]:
        config, inputs = self._config, self._inputs(label_header(self._sheet, self._reading))
        if not config.vertical.columns:
            return {node: inputs[_even_share(config, node, len(inputs))] for node in config.node_ids}
        shares = {
            node: [self._header("vertical.columns", name) for name in names]
            for node, names in config.vertical.columns.items()
        }
        named = Counter(header for headers in shares.values() for header in headers)
        if wrong := [header for header in self._sheet.columns if named[header] != (header in inputs)]:
            raise UsageError(
                "vertical.columns must give each input column to one node, which it "
                f"does not for {listed(wrong)}; see data.ignore"
            )
        return shares

    def labels(self) -> Holding:
        sheet, config = self._sheet, self._config
        label = label_header(sheet, self._reading)
        if self._own and (spare := self._inputs(label)):
            raise UsageError(
                f"{sheet.name}: the coordinator uses only ids and labels; "
                f"give {listed(spare)} to a node, or use data.ignore"
            )
        # The reader wants an input, so it gets the label once more, as a column that is never used.
        alone = replace(sheet, columns=dict.fromkeys((label, f"{label} (again)"), sheet.columns[label]))
        reading = self._reading.model_copy(update={"label": label, "categorical": (), "numeric": (), "ignore": ()})
        raw = from_sheet(alone, replace(request_of(config, None), reading=reading))

        def encode(rows: Array, training: int) -> tuple[Array, DataDescription]:
            summary = summarise_labels(config, raw, rows[:training], config.data.normalize is not False)
            reading = self._reading.model_copy(
                update={"label": label, "ignore": (*self._reading.ignore, *filter(None, [self._id]))}
            )
            description = DataDescription(
                form="table",
                input_shape=(1,),
                reading=reading,
                **agree_on_labels(config, {sheet.name: summary}, training),
            )
            return targets_of(description, raw, rows), description

        return Holding(self._ids(raw), encode, f"{sheet.name}: {len(raw.rows):,} rows of '{label}'")

    def columns(self, node: str) -> Holding:
        sheet = self._sheet
        if self._own and self._reading.label and sheet.find(self._reading.label):
            raise UsageError(f"{sheet.name} holds the label column, which only the coordinator may; remove it")
        headers = self._inputs(None) if self._own else self._shares[node]
        here = {
            key: tuple(name for name in getattr(self._reading, key) if sheet.find(name) in headers)
            for key in ("categorical", "numeric")
        }
        data = self._config.data.model_copy(update={**here, "ignore": (), "label": None})
        own = replace(sheet, columns={header: sheet.columns[header] for header in headers})
        raw = from_sheet(own, ReadRequest(data.reading, labelled=False))
        summary = "; ".join((f"{sheet.name}: {len(raw.rows):,} rows of {listed(headers)}", *raw.notes))
        return Holding(
            self._ids(raw), partial(self._encode_inputs, self._config.model_copy(update={"data": data}), raw), summary
        )

    @staticmethod
    def _encode_inputs(config: Config, raw: Raw, rows: Array, training: int) -> tuple[Array, DataDescription]:
        fields = table_fields(
            config, {raw.name: raw.inputs.summarise(rows[:training], config.data.normalize is not False)}
        )
        description = DataDescription(form="table", task="regression", outputs=config.vertical.embedding, **fields)
        return raw.inputs.encode(description, rows), description

    def _ids(self, raw: Raw) -> dict[str, int]:
        if not self._id:
            return {str(row): row for row in raw.rows.tolist()}
        text = self._sheet.words(self._id)
        keys, codes = list(map(key_of, text.words)), text.codes.tolist()
        ids: dict[str, int] = {}
        for row in raw.rows.tolist():
            if codes[row] < 0:
                raise self._sheet.error(row, self._id, "is no id; fill it in, or remove the row")
            if (first := ids.setdefault(keys[codes[row]], row)) != row:
                raise self._sheet.error(
                    row, self._id, f"is the id of row {self._sheet.row_numbers[first]} too; each must be unique"
                )
        return ids
