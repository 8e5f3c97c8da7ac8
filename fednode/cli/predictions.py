"""The CSV that `fednode predict` writes."""

import csv
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from fednode.cells import escaped
from fednode.errors import UsageError
from fednode.learning.applying import Predictions


def write_predictions(found: Predictions, out: Path | None) -> None:
    values = found.values.reshape(len(found.values), -1).T
    columns = {"source": found.origins}
    columns |= {f"prediction_{at}" if len(values) > 1 else "prediction": column for at, column in enumerate(values)}
    if found.probabilities is not None and found.probabilities.ndim == 2:
        columns["probability"] = found.probabilities.max(-1).astype(float).round(6)
    cells = [
        map(cache(escaped), column.tolist()) if column.dtype.kind == "U" else column.tolist()
        for column in columns.values()
    ]
    try:
        with out.open("w", encoding="utf-8", newline="") if out else nullcontext(sys.stdout) as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(zip(*cells, strict=True))
    except OSError as error:
        raise UsageError(f"cannot write {out or 'the predictions'}: {error.strerror}") from None
