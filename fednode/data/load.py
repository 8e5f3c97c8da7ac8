"""What the rest of fednode asks of the data layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fednode.data import settings
from fednode.data.agreement import agree, summary_of
from fednode.data.division import Division, Shares, all_examples, cut, divide, own_examples, own_rows
from fednode.data.encoding import encode, join
from fednode.data.examples import Examples, FederatedData
from fednode.data.labels import is_users
from fednode.data.raw import Raw, ReadRequest, Source
from fednode.data.report import summary_line
from fednode.data.sources import device_source, given_test, open_source, read_test
from fednode.data.words import listed
from fednode.errors import UsageError
from fednode.schemas.config import Config
from fednode.schemas.data import NAMED_SOURCES, ON_NODES
from fednode.schemas.dataset import MAX_SUMMARY_BYTES, DataDescription, DataSummary
from fednode.supplied import Supplied
from fednode.wire.layout import Array

__all__ = ["ModelInput", "agree", "load_data", "loading_key", "read_for_model", "roster_of", "summarise"]


class _Handover:
    """Keeps what `roster_of` or `summarise` read until `load_data` takes it, so that a file is read once."""

    def __init__(self) -> None:
        self._kept: tuple[object, Supplied, Source] | None = None

    def keep(self, config: Config, supplied: Supplied, source: Source | None) -> None:
        self._kept = ((config.data, config.seed, config.task), supplied, source) if source else None

    def take(self, config: Config, supplied: Supplied) -> Source | None:
        kept, self._kept = self._kept, None
        if kept is None or kept[0] != (config.data, config.seed, config.task):
            return None
        return kept[2] if kept[1].data is supplied.data and kept[1].device_data is supplied.device_data else None


_handover = _Handover()


def loading_key(config: Config) -> str:
    """The same wherever the same examples are loaded. A user's own model or loss changes how they are read."""
    asked = config.model_dump_json(include={"data", "task", "seed", "nodes"})
    return f"{asked} {bool(config.model.local)} {is_users(config.model.kind)} {is_users(config.train.loss)}"


def roster_of(config: Config, supplied: Supplied) -> tuple[str, ...] | None:
    """The node ids, where the data decides them."""
    data = config.data
    _handover.keep(config, supplied, None)
    if data.source == ON_NODES or (data.source in NAMED_SOURCES and data.partition.kind not in ("column", "file")):
        return None
    settings.check_before_reading(config, supplied)
    source = open_source(config, supplied)
    _handover.keep(config, supplied, source)
    return source.roster


def summarise(config: Config, supplied: Supplied, node: str) -> DataSummary:
    """What a device tells the others about its data, under `source: nodes`."""
    settings.check_before_reading(config, supplied)
    raw = device_source(config, supplied, [node], None).by_node[node]()
    _handover.keep(config, supplied, Source(by_node={node: lambda: raw}))
    training, held = own_rows(config, node, raw.rows, config.data.test is not None)
    own_examples(config, node, training, held)  # Too short a series is refused before others rely on this node.
    summary = summary_of(config, raw, training)
    if (size := len(summary.model_dump_json().encode())) > MAX_SUMMARY_BYTES:
        raise UsageError(
            f"{raw.name}: its columns, categories and classes take {size:,} bytes to describe, and the limit is "
            f"{MAX_SUMMARY_BYTES:,}; leave columns out with data.ignore"
        )
    return summary


def load_data(
    config: Config, supplied: Supplied, hosted: Sequence[str] | None = None, agreed: DataDescription | None = None
) -> FederatedData:
    """The data of the `hosted` nodes (None: all of them), and the test set."""
    source, division, hosted = open_and_divide(config, supplied, hosted, agreed)
    description = division.description
    train, rows = _encode_shares(description, division.train, hosted)
    held_out, held_out_rows = _encode_shares(description, division.held_out, hosted)
    test = encode(description, *division.test) if division.test else None
    summary = summary_line(config, division, source.whole is None, list(map(len, held_out_rows.values())))
    return FederatedData(description, summary, train, rows, test, held_out if held_out_rows else None, held_out_rows)


def open_and_divide(
    config: Config, supplied: Supplied, hosted: Sequence[str] | None, agreed: DataDescription | None
) -> tuple[Source, Division, Sequence[str]]:
    settings.check_before_reading(config, supplied)
    source = _handover.take(config, supplied)
    if config.data.source == ON_NODES:
        if agreed is None and hosted is not None:
            raise ValueError("under source: nodes, a process with some of the nodes needs the agreed description")
        hosted = config.node_ids if hosted is None else hosted
        if source is None or list(source.by_node) != list(hosted):
            source = device_source(config, supplied, list(hosted), agreed)
    else:
        source = source or open_source(config, supplied, agreed)
        roster = source.roster or config.node_ids
        hosted = roster if hosted is None else hosted
        if unknown := sorted(set(hosted) - set(roster)):
            raise UsageError(f"the data has no share for node '{unknown[0]}'; its nodes are {listed(roster)}")

    test = given_test(config, supplied)
    if config.data.test is not None or test is not None:
        source = replace(source, test=None)
    has_test = config.data.test is not None or test is not None or source.test is not None
    settings.check_source(config, source, has_test)

    def test_set(description: DataDescription) -> Raw | None:
        settings.check_description(config, description)
        return source.test if test is None else read_test("test", test, ReadRequest.under(description))

    return source, divide(config, source, hosted, agreed, has_test, test_set), hosted


def _encode_shares(
    description: DataDescription, all_shares: Sequence[Shares], hosted: Sequence[str]
) -> tuple[Examples, dict[str, Array]]:
    """The hosted nodes' examples, node after node."""
    wanted = set(hosted)
    parts, sizes = [], {}
    for shares in all_shares:
        if own := {node: rows for node, rows in shares.rows.items() if node in wanted}:
            parts.append(encode(description, shares.raw, np.concatenate(list(own.values()))))
            sizes.update({node: len(rows) for node, rows in own.items()})
    return join(description, parts), cut(np.arange(sum(sizes.values())), list(sizes), list(sizes.values()))


@dataclass(frozen=True)
class ModelInput:
    examples: Examples
    """Without `need_labels`, the targets are zeros."""
    origins: Array
    """Where each example came from: a table's row number (a window's last), an image's file, or else an index."""
    notes: tuple[str, ...]
    """What was dropped, filled or not used, to tell the user."""


def read_for_model(description: DataDescription, path_or_object: Any, need_labels: bool) -> ModelInput:
    """A new file, with a run's columns, scaling and classes."""
    raw = read_test("the data", path_or_object, ReadRequest.under(description, need_labels))
    rows = all_examples(raw, description.reading.window)
    return ModelInput(encode(description, raw, rows), rows if raw.origins is None else raw.origins[rows], raw.notes)
