"""Reads what a finished run has left."""

import csv
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from fednode.errors import UsageError
from fednode.runs.config_file import build_config, read_layer
from fednode.runs.folder import CONFIG, METRICS, read_summary
from fednode.runs.models import BEST, DESCRIPTION, MODEL
from fednode.runs.tally import Row
from fednode.schemas.base import explain
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.schemas.sharing import Tree
from fednode.supplied import Supplied
from fednode.wire.layout import Array, dtype_named


class StoredRun:
    def __init__(self, path: Path, overrides: Sequence[Tree], supplied: Supplied) -> None:
        self.path, self.summary, self.supplied, self._overrides = path, read_summary(path), supplied, overrides

    @cached_property
    def config(self) -> Config:
        return build_config([read_layer(self.path / CONFIG), *self._overrides])

    @cached_property
    def description(self) -> DataDescription:
        if self.config.learner:
            raise UsageError(f"the run in {self.path} used a learner, so it has weights but no torch model to apply")
        own = self._described(Path(DESCRIPTION))
        if not self.parts or own.form != "table":
            return own
        joined = {
            key: [item for part in self.parts for item in getattr(part, key)]
            for key in ("columns", "input_mean", "input_scale")
        }
        width = sum(part.input_shape[0] for part in self.parts)
        return DataDescription.model_validate(dict(own) | joined | {"input_shape": (width,)})

    @cached_property
    def parts(self) -> list[DataDescription]:
        """In vertical mode, each node's inputs."""
        if self.config.mode != "vertical":
            return []
        names = [Path("nodes", f"{node}.json") for node in self.config.node_ids]
        if self.summary.status == "finished" and (
            absent := [name for name in names if not (self.path / name).exists()]
        ):
            raise UsageError(f"{self.path} lacks {absent[0]}: copy the files in each device's nodes/ folder to there")
        return [self._described(name) for name in names]

    def _described(self, name: Path) -> DataDescription:
        try:
            return DataDescription.model_validate_json(self._file(name).read_bytes())
        except ValidationError as error:
            raise UsageError(f"{self.path / name} is damaged: {explain(error, most=1)}") from None

    def model_file(self, node: str | None = None, *, best: bool = False) -> Path:
        if node is None:
            return self._file(Path(BEST if best else MODEL))
        return self._file(Path("best" if best else "nodes", f"{node}.safetensors"))

    def weights(self) -> dict[str, Array]:
        file = self.model_file()
        try:
            with safe_open(file, "np") as stored:
                names = stored.keys()
                if any(stored.get_slice(name).get_dtype() == "BF16" for name in names):
                    dtype_named("bfloat16")
            return load_file(file)
        except SafetensorError as error:
            raise UsageError(f"{file} is damaged: {error}") from None

    def history(self) -> list[Row]:
        with self._file(Path(METRICS)).open(encoding="utf-8", newline="") as file:
            return [
                {name: json.loads(cell) if cell else None for name, cell in row.items()} for row in csv.DictReader(file)
            ]

    def _file(self, name: Path) -> Path:
        if (self.path / name).is_file():
            return self.path / name
        if self.summary.status != "finished":
            raise UsageError(f"the run in {self.path} has not finished ({self.summary.status}); go on with --resume")
        hint = "; each peer has its own best, so name a node" if (self.path / "best").is_dir() else ""
        raise UsageError(f"the run in {self.path} has no {name}{hint}")
