"""Labels: what a node says of its own, which task and classes follow, and the targets that the model gets."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fednode.data.moments import moments_of, pooled, scaling
from fednode.data.raw import Labels, Raw
from fednode.data.words import Text, listed, merge_spellings, number_as_word
from fednode.errors import UsageError
from fednode.schemas.base import OWN, is_code
from fednode.schemas.config import Config
from fednode.schemas.data import MAX_CLASSES, MAX_COLUMNS, MAX_WORD
from fednode.schemas.dataset import UNSCORED, DataDescription, LabelSummary
from fednode.wire.layout import Array

FEW_CLASSES = 20
"""Up to this many different whole numbers are taken for classes."""
MAX_CLASS_NUMBER = 1_000_000


def is_users(choice: str | None) -> bool:
    """Whether a model or a loss is the user's own."""
    return choice is not None and (choice == OWN or is_code(choice))


def _stated_task(config: Config) -> str:
    return "classification" if config.task == "auto" and config.data.classes else config.task


def summarise_labels(config: Config, raw: Raw, training: Array, normalize: bool) -> LabelSummary:
    assert raw.labels is not None
    labels, task = raw.labels[raw.rows], _stated_task(config)
    common: dict[str, Any] = {"column": raw.label_column, "names": raw.class_names}
    if isinstance(labels, Text):
        if task == "regression":
            word = labels.words[labels.codes.flat[0]]
            raise UsageError(f"{raw.place(raw.rows[0])}: task is regression, but {word!r:.60} is not a number")
        values = _class_names(config, raw, labels)
        return LabelSummary(kind="text", shape=labels.codes.shape[1:], values=values, distinct=len(values), **common)

    whole = labels.dtype.kind == "i" or bool((labels == np.rint(labels)).all())
    common["kind"] = "integers" if labels.dtype.kind == "i" else "whole" if whole else "fractions"
    if task != "classification" and normalize:
        assert not isinstance(raw.labels, Text)
        targets = raw.labels[training].reshape(len(training), -1)
        if targets.shape[1] <= MAX_COLUMNS:
            common["moments"] = tuple(map(moments_of, targets.T))
    if task == "classification" or (task == "auto" and whole):
        seen = np.unique(labels[labels != UNSCORED] if labels.ndim > 1 else labels)
        if len(seen):
            common |= {"distinct": len(seen), "span": (float(seen[0]), float(seen[-1]))}
        numbered = common["kind"] == "integers" and not (seen < 0).any()
        if not numbered and (task == "classification" or len(seen) <= FEW_CLASSES):
            if config.data.classes or len(seen) > FEW_CLASSES:
                common["values"] = _class_names(config, raw, Text.of(labels))
            else:
                common["values"] = tuple(map(number_as_word, seen.tolist()))
    return LabelSummary(shape=labels.shape[1:], **common)


def _class_names(config: Config, raw: Raw, labels: Text) -> tuple[str, ...]:
    if config.data.classes:
        _numbered(labels, config.data.classes, lambda index: raw.place(raw.rows[index]))
        return ()
    values = labels.distinct()
    if len(values) > MAX_CLASSES or (len(values) > FEW_CLASSES and len(values) == labels.codes.size):
        raise UsageError(
            f"{raw.place(raw.rows[0])}: there are {len(values):,} different labels in {len(labels):,} rows, too many "
            "for classes; check data.label and task, or list the classes in data.classes"
        )
    if len(longest := max(values, key=len)) > MAX_WORD:
        raise UsageError(f"{raw.name}: the label {longest!r:.60} is over {MAX_WORD} characters; check data.label")
    return values


def agree_on_labels(config: Config, summaries: Mapping[str, LabelSummary], rows: int) -> dict[str, Any]:
    """The fields of the description that labels decide. The summaries have one shape."""
    parts = list(summaries.values())
    shape = parts[0].shape
    if _task(config, summaries, rows) == "regression":
        mean, scale = scaling(map(pooled, zip(*(part.moments for part in parts), strict=False)))
        shape = (math.prod(shape),)
        return {
            "task": "regression",
            "outputs": shape[0],
            "target_shape": shape,
            "target_mean": mean,
            "target_scale": scale,
        }

    classes = config.data.classes or next((part.names for part in parts if part.names), ())
    outputs = len(classes)
    if not classes and all(part.kind == "integers" and not part.values for part in parts):
        # Class numbers are kept, as the user's model and its users rely on them.
        outputs = int(max(part.span[1] if part.span else 0 for part in parts)) + 1
        if outputs > MAX_CLASS_NUMBER or any(part.span and part.span[0] < 0 for part in parts):
            raise UsageError(f"class numbers must be from 0 to {MAX_CLASS_NUMBER:,}; renumber them, or check task")
        classes = tuple(map(str, range(outputs))) if not shape and outputs <= MAX_CLASSES else ()
    elif not classes:
        classes = merge_spellings(value for part in parts for value in _values(part))
        outputs = len(classes)
    if outputs < 2:
        raise UsageError(f"every label is {listed(classes or '0')}, so there is nothing to learn; check data.label")
    if len(set(classes)) < len(classes):
        raise UsageError(f"data.classes names a class twice: {listed(classes)}")
    return {"task": "classification", "outputs": outputs, "classes": classes, "target_shape": shape}


def _values(part: LabelSummary) -> tuple[str, ...]:
    if part.values or part.span is None:
        return part.values
    return tuple(map(str, range(int(part.span[0]), int(min(part.span[1], part.span[0] + MAX_CLASSES)) + 1)))


def _task(config: Config, summaries: Mapping[str, LabelSummary], rows: int) -> str:
    if (task := _stated_task(config)) != "auto":
        return task
    parts = list(summaries.values())
    kinds = {part.kind: who for who, part in summaries.items()}
    if "text" in kinds and len(kinds) > 1:
        other = next(who for kind, who in kinds.items() if kind != "text")
        raise UsageError(
            f"the labels of {kinds['text']} are text, but those of {other} are numbers; "
            "write them the same way, or set task: classification if both are classes"
        )
    if "text" in kinds or any(part.names for part in parts):
        return "classification"
    if set(kinds) == {"integers"}:
        if parts[0].shape or is_users(config.model.kind):
            return "classification"
    elif "fractions" in kinds or parts[0].shape or (is_users(config.train.loss) and not parts[0].column):
        return "regression"

    spans = [part.span for part in parts if part.span]
    least, most = min((low for low, _ in spans), default=0), max((high for _, high in spans), default=0)
    distinct = max(len({value for part in parts for value in part.values}), *(part.distinct for part in parts))
    counts_up = least in (0, 1) and distinct >= 0.9 * (most - least + 1)
    if set(kinds) == {"integers"}:
        if most - least < FEW_CLASSES or (least in (0, 1) and (counts_up or len(parts) > 1)):
            return "classification"
    elif distinct <= FEW_CLASSES and (counts_up or rows >= 2 * distinct):
        return "classification"
    elif not counts_up:
        return "regression"
    raise UsageError(
        f"the labels are whole numbers from {number_as_word(least)} to {number_as_word(most)}, which could be classes "
        "or amounts; set task: classification or task: regression"
    )


def encode_labels(description: DataDescription, labels: Labels, place: Callable[[int], str]) -> Array:
    shape = (labels.codes if isinstance(labels, Text) else labels).shape[1:]
    if math.prod(shape) != math.prod(description.target_shape):
        raise UsageError(f"{place(0)}: the label has shape {list(shape)}, not {list(description.target_shape)}")
    if description.task == "regression":
        if isinstance(labels, Text):
            raise UsageError(f"{place(0)}: the run predicts numbers, but the labels here are text")
        targets = labels.reshape(len(labels), description.outputs)
        if description.target_mean:
            targets = (targets - np.array(description.target_mean)) / description.target_scale
        return targets.astype(np.float32)
    classes = description.classes
    if isinstance(labels, Text):
        return _numbered(labels, classes, place)
    # In arrays, numbers count the classes off, unless the classes are themselves other numbers.
    by_value = description.form == "table" or any(re.fullmatch(r"-?[\d.]+", name) for name in classes[:1])
    if by_value and not _are_counted(classes):
        return _numbered(Text.of(labels), classes, place)
    known = (labels >= 0) & (labels < description.outputs) & (labels == np.floor(labels))
    if len(unknown := np.argwhere(~(known | (labels == UNSCORED) if shape else known))):
        raise UsageError(
            f"{place(unknown[0, 0])}: the label {labels[tuple(unknown[0])]:g} is not one of this run's "
            f"{description.outputs:,} classes, numbered from 0; to have more, list them all in data.classes"
        )
    return labels.astype(np.int64, copy=False)


def _are_counted(classes: tuple[str, ...]) -> bool:
    return all(name == str(number) for number, name in enumerate(classes))


def _numbered(labels: Text, classes: tuple[str, ...], place: Callable[[int], str]) -> Array:
    numbers = labels.positions_in(classes)
    if len(unknown := np.argwhere(numbers < 0)):
        word = labels.words[labels.codes[tuple(unknown[0])]]
        raise UsageError(
            f"{place(unknown[0, 0])}: the label {word!r:.60} is not one of this run's classes ({listed(classes)}); "
            "correct it, or list every class in data.classes before the run starts"
        )
    return numbers
