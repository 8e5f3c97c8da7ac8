"""The line about the data in the plan that a run prints."""

from collections.abc import Collection
from pathlib import Path

from fednode.data.division import Division
from fednode.data.words import listed
from fednode.schemas.base import OWN
from fednode.schemas.config import Config
from fednode.schemas.data import ON_NODES
from fednode.schemas.dataset import DataDescription

_MOST_NOTES = 3


def summary_line(config: Config, division: Division, by_node: bool, held_out: Collection[int]) -> str:
    data = config.data
    name = {OWN: "your data", ON_NODES: "each device's own"}.get(data.source, Path(data.source).name)
    description = division.description
    parts = [
        f"{name}: {_inputs(description)}, {'standardised, ' * bool(description.input_scale)}{_targets(description)}"
    ]
    if sizes := [len(rows) for shares in division.train for rows in shares.rows.values()]:
        each = f"{min(sizes):,}" + (f" to {max(sizes):,}" if max(sizes) > min(sizes) else "")
        how = "" if by_node else f" ({data.partition.name or data.partition.kind})"
        parts.append(f"{sum(sizes):,} training examples" + (f", {each} a node{how}" if len(sizes) > 1 else ""))
    if division.test:
        parts.append(f"{len(division.test[1]):,} test examples")
    if held_out:
        parts.append(f"{sum(held_out):,} that nodes score on")
    raws = [shares.raw for shares in division.train] + ([division.test[0]] if division.test else [])
    notes = list(dict.fromkeys(note for raw in raws for note in raw.notes))
    more = [f"and {len(notes) - _MOST_NOTES:,} more like these"] if len(notes) > _MOST_NOTES else []
    return "; ".join([*parts, *notes[:_MOST_NOTES], *more])


def _inputs(description: DataDescription) -> str:
    if description.form != "table":
        kind = "images" if description.form == "images" else "inputs"
        return f"{kind} of {'x'.join(map(str, description.input_shape))}"
    text = f"{len(description.columns):,} input columns"
    if categorical := [column.name for column in description.columns if column.categories is not None]:
        text += f" (categories in {listed(categorical, 4)})"
    return text + (f" in windows of {window.length:,}" if (window := description.reading.window) else "")


def _targets(description: DataDescription) -> str:
    label = description.reading.label
    if description.task == "regression":
        return f"regression on {label!r}" if label else "regression"
    return f"{description.outputs:,} classes" + (f" in {label!r} ({listed(description.classes, 6)})" if label else "")
