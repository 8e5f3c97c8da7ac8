"""Writes a run's rows as TensorBoard scalars."""

import time
from pathlib import Path
from typing import Any

from fednode.runs.files import writing
from fednode.runs.tally import Row

FLUSH_SECONDS = 1.0


class TensorBoardWriter:
    def __init__(self, path: Path) -> None:
        """`path` is the run's folder. The events go into its `tensorboard` folder, which the first row creates."""
        self._folder = path / "tensorboard"
        self._writer: Any = None
        self._flush_at = 0.0

    def on_row(self, row: Row) -> None:
        with writing(self._folder):
            if self._writer is None:
                from tensorboard.summary import Writer

                self._writer = Writer(str(self._folder))
            for name, value in row.items():
                if name != "round" and value is not None:
                    self._writer.add_scalar(name, float(value), int(row["round"] or 0))
            if time.monotonic() > self._flush_at:
                self._writer.flush()
                self._flush_at = time.monotonic() + FLUSH_SECONDS

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with writing(self._folder):
                writer.close()
