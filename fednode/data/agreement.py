"""From each node's summary to one description that all of them use."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from fednode.data.labels import agree_on_labels, is_users, summarise_labels
from fednode.data.moments import pooled, scaling
from fednode.data.raw import Raw
from fednode.data.words import key_of, listed, merge_spellings, natural_order
from fednode.errors import UsageError
from fednode.schemas.base import explain, suggestion
from fednode.schemas.config import Config
from fednode.schemas.dataset import Column, DataDescription, DataSummary, InputSummary
from fednode.wire.layout import Array


def summary_of(config: Config, raw: Raw, training: Array) -> DataSummary:
    normalize = _normalizes(config, raw.inputs.form)
    try:
        return DataSummary(
            rows=len(training),
            inputs=raw.inputs.summarise(training, normalize),
            labels=summarise_labels(config, raw, training, normalize),
        )
    except ValidationError as error:
        raise UsageError(f"{raw.name} is past a limit: {explain(error, most=1)}") from None


def agree(config: Config, summaries: Mapping[str, DataSummary]) -> DataDescription:
    """What the nodes' data has in common. The order of `summaries` makes no difference."""
    if not summaries:
        raise UsageError("no node has described its data; with data.source: nodes, start devices with join --data")
    return describe(config, {f"node '{node}'": summaries[node] for node in sorted(summaries, key=natural_order)})


def describe(config: Config, summaries: Mapping[str, DataSummary]) -> DataDescription:
    """`summaries` is keyed by what messages call each."""
    form = _same(summaries, "the data is", lambda summary: summary.inputs.form)
    _same(summaries, "the label column is", lambda summary: repr(key_of(summary.labels.column or "")))
    _same(summaries, "a label has shape", lambda summary: list(summary.labels.shape))
    if named := {who: summary for who, summary in summaries.items() if summary.labels.names}:
        _same(named, "the classes are", lambda summary: summary.labels.names)
    labels = {who: summary.labels for who, summary in summaries.items()}
    reading = config.data.reading.model_copy(update={"label": next(iter(labels.values())).column})
    try:
        inputs = {who: summary.inputs for who, summary in summaries.items()}
        fields = table_fields(config, inputs) if form == "table" else _arrays(config, summaries)
        if reading.window:
            fields["input_shape"] = (reading.window.length, *fields["input_shape"])
        fields |= agree_on_labels(config, labels, sum(summary.rows for summary in summaries.values()))
        return DataDescription(form=form, reading=reading, **fields)
    except ValidationError as error:
        raise UsageError(f"the nodes' data together is past a limit: {explain(error, most=1)}") from None


def _normalizes(config: Config, form: str) -> bool:
    return form == "table" if config.data.normalize is None else config.data.normalize


def _same(summaries: Mapping[str, DataSummary], what: str, get: Callable[[DataSummary], Any], fix: str = "") -> Any:
    (first, wanted), *others = ((who, get(summary)) for who, summary in summaries.items())
    for who, value in others:
        if value != wanted:
            raise UsageError(f"{what} {value!s:.200} at {who}, but {wanted!s:.200} at {first}; they must match{fix}")
    return wanted


def _arrays(config: Config, summaries: Mapping[str, DataSummary]) -> dict[str, Any]:
    parts = [summary.inputs for summary in summaries.values()]
    colour = any(part.form == "images" and part.shape[:1] == (3,) for part in parts)

    def widened(part: InputSummary) -> InputSummary:
        if colour and part.shape[:1] == (1,):
            return part.model_copy(update={"shape": (3, *part.shape[1:]), "moments": part.moments * 3})
        return part

    fix = " (data.image_size resizes image files)" if parts[0].form == "images" else ""
    shape = _same(summaries, "an example has shape", lambda summary: list(widened(summary.inputs).shape), fix)
    _same(summaries, "the number of means is", lambda summary: len(widened(summary.inputs).moments))
    mean, scale = scaling(map(pooled, zip(*(widened(part).moments for part in parts), strict=True)))
    # No built-in model takes tokens.
    tokens = all(part.integers for part in parts) and is_users(config.model.kind) and not mean
    return {
        "input_shape": shape,
        "input_dtype": "int64" if tokens else "float32",
        "input_mean": mean,
        "input_scale": scale,
    }


def table_fields(config: Config, summaries: Mapping[str, InputSummary]) -> dict[str, Any]:
    tables = {who: {key_of(c.name): c for c in summary.columns} for who, summary in summaries.items()}
    first, wanted = next(iter(tables.items()))
    for who, table in tables.items():
        for lacks, has, theirs, others in ((who, first, table, wanted), (first, who, wanted, table)):
            if absent := [column.name for key, column in others.items() if key not in theirs]:
                raise UsageError(
                    f"{lacks} has no column {listed(absent)}, which {has} has; "
                    "add or rename it there, or leave it out everywhere with data.ignore"
                )
    ignored = {key_of(name) for summary in summaries.values() for name in summary.ignored}
    for key, known in (("ignore", ignored), ("categorical", set(wanted)), ("numeric", set(wanted))):
        for name in getattr(config.data, key):
            if key_of(name) not in known:
                raise UsageError(f"data.{key}: there is no input column {name!r}; {suggestion(name, wanted)[:300]}")

    # The user's own model may rely on the file's order. Otherwise the order of columns cannot change the model.
    order = list(wanted) if is_users(config.model.kind) else sorted(wanted, key=natural_order)
    columns = [_column({who: table[key] for who, table in tables.items()}) for key in order]
    unscaled = (0, 0.0, 1.0)
    moments = [
        each
        for column in columns
        for each in ([column.moments] if column.categories is None else [unscaled] * len(column.categories))
    ]
    mean, scale = scaling(moments) if _normalizes(config, "table") else ((), ())
    return {"input_shape": (len(moments),), "columns": columns, "input_mean": mean, "input_scale": scale}


def _column(copies: Mapping[str, Column]) -> Column:
    name = next(iter(copies.values())).name
    text = [who for who, column in copies.items() if column.categories]
    if not text:
        return Column(name=name, moments=pooled(column.moments for column in copies.values()))
    if numbers := [who for who, column in copies.items() if column.moments[0]]:
        raise UsageError(
            f"column {name!r} holds numbers at {numbers[0]}, but text at {text[0]} "
            f"({listed(copies[text[0]].categories or (), 3)}); correct it, or add it to data.categorical"
        )
    return Column(name=name, categories=merge_spellings(word for c in copies.values() for word in c.categories or ()))
