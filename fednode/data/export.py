"""A split as `fednode partition` shows it, and as files to copy to devices."""

import csv
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fednode.cells import escaped
from fednode.data.arrays import ArrayInputs
from fednode.data.encoding import targets_of
from fednode.data.lazy import DatasetInputs
from fednode.data.load import open_and_divide
from fednode.data.raw import Labels, Raw
from fednode.data.report import summary_line
from fednode.data.words import Text, number_as_word
from fednode.errors import UsageError
from fednode.reseeding import seeded_globals
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES, Data, FileKeys
from fednode.supplied import Supplied
from fednode.wire.layout import Array

_RANGES = 5


@dataclass(frozen=True)
class LabelCounts:
    nodes: tuple[str, ...]
    labels: tuple[str, ...]
    """The classes; for regression, ranges of the target; or else the one word 'examples'."""
    counts: Array
    """Training examples, by node and label."""


@dataclass(frozen=True)
class Written:
    nodes: dict[str, Path]
    test: Path | None
    settings: dict[str, Any]
    """`nodes`, `task` and `data`, for a run in which each device has its file."""


class Split:
    def __init__(self, config: Config, supplied: Supplied) -> None:
        self._config = config
        self._source, self._division, _ = open_and_divide(config, supplied, None, None)
        self.summary = summary_line(config, self._division, self._source.whole is None, ())

    def label_counts(self) -> LabelCounts:
        description = self._division.description
        labels: dict[str, Array] = {}
        for shares in self._division.train:
            targets = targets_of(description, shares.raw, np.concatenate(list(shares.rows.values())))
            ends = np.cumsum([len(rows) for rows in shares.rows.values()])
            labels.update(zip(shares.rows, np.split(targets, ends[:-1]), strict=True))
        names = description.classes
        if description.target_shape == (1,) and description.task == "regression":
            edges = np.unique(np.quantile(np.concatenate(list(labels.values())), np.linspace(0, 1, _RANGES + 1)))
            labels = {node: np.searchsorted(edges[1:-1], y[:, 0], side="right") for node, y in labels.items()}
            shown = edges * (description.target_scale or 1) + (description.target_mean or 0)
            names = tuple(f"{low:.4g} to {high:.4g}" for low, high in pairwise(shown))
        if not names or description.target_shape not in ((), (1,)):
            return LabelCounts(tuple(labels), ("examples",), np.array([[len(y)] for y in labels.values()]))
        return LabelCounts(
            tuple(labels), names, np.array([np.bincount(y, minlength=len(names)) for y in labels.values()])
        )

    def write(self, folder: Path) -> Written:
        """Writes `nodes/ID.csv` and `test.csv`, or `.npz` for what is not a table. Values are not scaled."""
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{folder} is not an empty folder; choose a new one, so that no old node's file remains")
        nodes, test = self._contents()
        suffix = ".csv" if self._division.description.form == "table" else ".npz"
        paths = {node: folder / "nodes" / f"{node}{suffix}" for node in nodes}
        test_path = folder / f"test{suffix}"
        write = _write_table if suffix == ".csv" else _write_arrays
        try:
            (folder / "nodes").mkdir(parents=True)
            with seeded_globals(self._config.seed):
                for node, (raw, rows) in nodes.items():
                    write(paths[node], raw, rows)
                if test:
                    write(test_path, *test)
        except OSError as error:
            raise UsageError(f"{folder} cannot be written: {error.strerror}") from None
        data = self._data_section(test_path if test else None)
        settings = {"nodes": list(paths), "task": self._division.description.task, "data": data}
        return Written(paths, test_path if test else None, settings)

    def _contents(self) -> tuple[dict[str, tuple[Raw, Array]], tuple[Raw, Array] | None]:
        source, division = self._source, self._division
        test = division.test
        if self._config.data.window:
            # A series must stay whole, so each device takes its own hold-out.
            if source.whole and not source.whole.sites:
                raise UsageError("a series cut by data.window can be written to files only by site or file by file")
            if test:
                test = None if test[0] is source.whole else (test[0], test[0].rows)
            if test and len(test[0].sites) > 1:
                raise UsageError(f"{test[0].name} holds several sites' series, which one test file cannot keep apart")
        nodes = {}
        for shares in division.train:
            for node, rows in shares.rows.items():
                if self._config.data.window or (test is None and source.whole is None):
                    rows = source.groups[node] if source.groups else shares.raw.rows
                nodes[node] = (shares.raw, np.sort(rows))
        return nodes, test

    def _data_section(self, test: Path | None) -> dict[str, Any]:
        data, description = self._config.data, self._division.description
        keys = set(FileKeys.model_fields) - {"ignore", "decimal", "encoding", "sheet", "image_size"}
        keys |= {"normalize", "augment"} | (set() if test else {"holdout"})
        if data.window or (test is None and self._source.whole is None):
            keys.add("samples_per_node")
        kept = data.model_dump(mode="json", include={key for key in keys if getattr(data, key) != getattr(Data(), key)})
        categorical = [column.name for column in description.columns if column.categories is not None]
        found = {"label": description.reading.label, "categorical": categorical, "test": test and str(test)}
        return {"source": ON_NODES, **kept, **{key: value for key, value in found.items() if value}}


def _write_table(path: Path, raw: Raw, rows: Array) -> None:
    """Only the inputs and the label are written: ignored columns are often ids, which devices do not need."""
    from fednode.data.table import TableInputs

    assert isinstance(raw.inputs, TableInputs)
    assert raw.labels is not None
    columns = {**raw.inputs.columns, str(raw.label_column): raw.labels}
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escaped, columns))
        writer.writerows(zip(*(_cells(values[rows]) for values in columns.values()), strict=True))


def _cells(values: Labels) -> list[str]:
    if isinstance(values, Text):
        words = [*map(escaped, values.words), ""]
        return [words[code] for code in values.codes.tolist()]
    return ["" if value != value else number_as_word(value) for value in values.tolist()]


def _write_arrays(path: Path, raw: Raw, rows: Array) -> None:
    assert isinstance(raw.inputs, ArrayInputs | DatasetInputs)
    assert raw.labels is not None
    if isinstance(raw.inputs, DatasetInputs):
        x, y = raw.inputs.read(rows)
    else:
        x, labels = raw.inputs.x[rows], raw.labels[rows]
        y = np.array(labels.words)[labels.codes] if isinstance(labels, Text) else labels
    arrays: dict[str, Any] = {"x": x, "y": y} | ({"classes": np.array(raw.class_names)} if raw.class_names else {})
    np.savez(path, **arrays)
